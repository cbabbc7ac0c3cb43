"""Telling where the daemon hangs, and ending it when not even Python runs."""

import faulthandler
import sys
import traceback

_WAITING = frozenset({"threading", "queue", "selectors", "asyncio", "concurrent", "anyio", "redis", "runpy"})
"""Packages in which every thread starts or waits, so that their frames tell nothing."""
_FRAMES = 6
"""Enough to get from a library that a projection calls to the projection."""


def exit_after(seconds: float) -> None:
    """Unless this is called again by then, log every thread's stack and exit.

    It needs no interpreter lock, so it works while a runaway regular expression holds that.
    """
    faulthandler.dump_traceback_later(seconds, exit=True)


def whereabouts() -> list[str]:
    """Where the threads are, innermost call first. It holds no values, since those may be payloads."""
    places = set()
    for innermost in sys._current_frames().values():
        calls = [
            f"{frame.f_code.co_qualname} ({module}:{line})"
            for frame, line in traceback.walk_stack(innermost)
            if (module := frame.f_globals.get("__name__", "")).partition(".")[0] not in _WAITING
        ]
        if calls and innermost.f_globals is not globals():
            places.add(" < ".join(calls[:_FRAMES]))
    return sorted(places)
