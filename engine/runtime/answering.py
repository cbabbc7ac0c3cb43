"""The threads that answer one shard's questions: a limited number, of which those that wait can take only half.

Each shard has its own, since one that is locked for a long time would otherwise take the threads of all.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

MOST_THREADS = 16
"""Answers take turns at the shard's lock, so more threads help only those that wait for Redis or an embedder."""
MOST_WAITING = MOST_THREADS // 2
LONGEST_REST = 0.25
"""In seconds. Those that wait rest between looks, or in a crowd their looking starves the work that they wait for."""

Answer = Callable[[], None]
Blocked = Callable[[], bool]


class _SetAside(BaseException):
    """Unwinds an answer. Like a cancellation it is no `Exception`, so that no handler takes it for a failure."""

    def __init__(self, blocked: Blocked) -> None:
        self.blocked = blocked


class Answering:
    """`spawn` runs a function in a new thread, and `pause` returns when it is worth looking at the waits again."""

    def __init__(self, spawn: Callable[[Callable[[], None]], None], pause: Callable[[], object]) -> None:
        self._spawn, self._pause = spawn, pause
        self._lock = threading.Lock()
        self._ready: deque[Answer] = deque()
        self._aside: dict[Answer, Blocked] = {}
        self._threads = 0
        self._watching = False
        self._room_to_wait = threading.Semaphore(MOST_WAITING)

    def submit(self, answer: Answer) -> None:
        with self._lock:
            self._ready.append(answer)
            if self._threads == MOST_THREADS:
                return
            self._threads += 1
        self._spawn(self._serve)

    @contextmanager
    def waiting(self, blocked: Blocked) -> Iterator[None]:
        """Wait in this thread. With too many waiting, the answer gives up its thread instead.

        It then starts again from the top once it is no longer `blocked`. Every question is safe to repeat.
        """
        if not self._room_to_wait.acquire(blocking=False):
            raise _SetAside(blocked)
        try:
            yield
        finally:
            self._room_to_wait.release()

    def _serve(self) -> None:
        while answer := self._next():
            try:
                answer()
            except _SetAside as aside:
                self._set_aside(answer, aside.blocked)

    def _next(self) -> Answer | None:
        with self._lock:
            if self._ready:
                return self._ready.popleft()
            self._threads -= 1
            return None

    def _set_aside(self, answer: Answer, blocked: Blocked) -> None:
        with self._lock:
            self._aside[answer] = blocked
            if self._watching:
                return
            self._watching = True
        self._spawn(self._watch)

    def _watch(self) -> None:
        """One thread waits for all that were set aside."""
        while True:
            self._pause()
            with self._lock:
                aside = list(self._aside.items())
                if not aside:
                    self._watching = False
                    return
            began = time.monotonic()
            for answer, blocked in aside:
                with suppress(Exception):  # The answer meets the error again, and tells its caller.
                    if blocked():
                        continue
                with self._lock:
                    del self._aside[answer]
                self.submit(answer)
            time.sleep(min((time.monotonic() - began) * 3, LONGEST_REST))
