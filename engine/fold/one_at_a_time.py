"""A process folds one view at a time, apart from those that someone waits for.

Threads that compute at once hand the interpreter to and fro at every SQLite call, which doubles the CPU that they take.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE = 1.0
"""In seconds. A thread that takes longer, as with a projection that hangs, no longer keeps the others out."""

_changed = threading.Condition()
_taken_until = 0.0


@contextmanager
def unless(urgent: Callable[[], bool]) -> Iterator[None]:
    until = _wait_for_turn(urgent)
    try:
        yield
    finally:
        _end_turn(until)


def _wait_for_turn(urgent: Callable[[], bool]) -> float | None:
    """Returns until when it has the turn, or None if it goes ahead without."""
    global _taken_until
    with _changed:
        while (left := _taken_until - time.monotonic()) > 0:
            if urgent():
                return None
            _changed.wait(left)
        _taken_until = time.monotonic() + _PATIENCE
        return _taken_until


def _end_turn(until: float | None) -> None:
    global _taken_until
    with _changed:
        if _taken_until == until:
            _taken_until = 0
            _changed.notify()


def ask_again() -> None:
    """Something has become urgent."""
    with _changed:
        _changed.notify_all()
