"""Reads go before folding. Python runs one thread at a time, and a read would wait for its turn at every query."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_WAIT_FOR_WORK = 3
"""How many times as long as it has worked a fold may wait, so constant reading leaves it a quarter of its speed."""
_LONGEST_WAIT = 0.05


class _Precedence(threading.local):
    waited = 0.0
    """When this thread last stopped waiting."""


_thread, _idle, _reads = _Precedence(), threading.Condition(), set[object]()


@contextmanager
def urgent() -> Iterator[None]:
    _reads.add(read := object())
    try:
        yield
    finally:
        with _idle:
            _reads.discard(read)
            _idle.notify_all()


def give_way() -> None:
    """Long work calls this often."""
    if _reads:
        with _idle:
            patience = min((time.monotonic() - _thread.waited) * _WAIT_FOR_WORK, _LONGEST_WAIT)
            _idle.wait_for(lambda: not _reads, patience)
        _thread.waited = time.monotonic()
