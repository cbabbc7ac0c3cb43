"""How often a chore runs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from memfold.engine.runtime.process import Worker


def in_turn(*chores: Callable[[Worker], None]) -> Callable[[Worker], bool]:
    """Chores that go by the clock. They share a thread, which no batch of events wakes."""

    def run(worker: Worker) -> bool:
        for chore in chores:
            chore(worker)
        return not worker.stopping.wait(0.5)

    return run


class Pace:
    """Spaces the runs of a chore, and further when they are slow, so that it takes a small `share` of the time."""

    def __init__(self) -> None:
        self._ended, self._took = float("-inf"), 0.0

    def due(self, seconds: float, share: float = 0.02) -> bool:
        return time.monotonic() - self._ended >= max(seconds, self._took / share)

    @contextmanager
    def running(self) -> Iterator[None]:
        started = time.thread_time()
        try:
            yield
        finally:
            self._ended, self._took = time.monotonic(), time.thread_time() - started
