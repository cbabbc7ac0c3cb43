"""A process folds and publishes in one thread at a time.

Threads that compute at once hand the interpreter to and fro at every SQLite call, which doubles the CPU that they take.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE = 0.5
"""In seconds. A thread that takes longer, as with a huge event or a silent server, no longer keeps the others out."""
_MOST_AHEAD = 8
"""After so many urgent turns in a row, the thread that has waited longest has one."""


class _Queue:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[threading.Event, Callable[[], bool]] = {}
        self._holder: threading.Event | None = None
        self._since, self._passed_over = 0.0, 0

    @contextmanager
    def turn(self, urgent: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Those for whom someone is waiting go first."""
        mine = threading.Event()
        with self._lock:
            self._waiting[mine] = urgent
        self._pass_on(None)
        while not mine.wait(_PATIENCE):
            self._pass_on(None)
        try:
            yield
        finally:
            self._pass_on(mine)

    def _pass_on(self, done: threading.Event | None) -> None:
        with self._lock:
            if self._holder is done or time.monotonic() - self._since > _PATIENCE:
                urgent = [each for each, is_urgent in self._waiting.items() if is_urgent()]
                self._passed_over = self._passed_over + 1 if urgent and self._passed_over < _MOST_AHEAD else 0
                order = urgent if self._passed_over else self._waiting
                self._holder, self._since = next(iter(order), None), time.monotonic()
                if self._holder:
                    del self._waiting[self._holder]
                    self._holder.set()

    def hurried(self) -> bool:
        """Whether an urgent thread is waiting."""
        with self._lock:
            return any(urgent() for urgent in self._waiting.values())


_queue = _Queue()
turn, hurried = _queue.turn, _queue.hurried
