"""How long a piece of folding may go on before it makes room for other work."""

import time

_LONGEST = 0.5
"""In seconds by the clock, for work that mostly waits."""


class TimeSlice:
    """It lasts for `seconds` of this thread's own work.

    Among many busy threads, a turn that went by the clock would end before anything was done in it.
    """

    def __init__(self, seconds: float) -> None:
        self._worked, self._latest = time.thread_time() + seconds, time.monotonic() + _LONGEST

    @property
    def over(self) -> bool:
        return time.thread_time() > self._worked or time.monotonic() > self._latest
