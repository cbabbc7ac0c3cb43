"""A projection that hangs on purpose, for the worker that removal.py starts."""

import threading

from memfold import Event, Fold, Projection

HANG = "hang"


class Hung(Projection):
    name = "hung"

    def apply(self, fold: Fold, event: Event) -> None:
        if event.kind == HANG:
            threading.Event().wait()
