"""What projections add to a scope's briefing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import structlog

from memfold.engine import faults
from memfold.engine.fold.projection import MAIN, Fold, Layout, Projection, Section

logger = structlog.get_logger()


def any_from(projections: Sequence[Projection]) -> bool:
    return any(type(each).briefing is not Projection.briefing for each in projections)


def of_scope(layout: Layout, main: Fold, reading: Callable[[str], AbstractContextManager[Fold]]) -> list[Section]:
    """Those of all views. The scope's `main` one is being read, and `reading` opens its rows in another."""
    found = _of_view(layout[MAIN], main)
    for name, projections in layout.items():
        if name != MAIN and any_from(projections):
            with reading(name) as fold:
                fold.now = main.now
                found += _of_view(projections, fold) if fold.steady() else []
    return found


def _of_view(projections: Sequence[Projection], fold: Fold) -> list[Section]:
    """A projection that raises adds nothing."""
    found = []
    for projection in projections:
        fold.owner = projection.name
        try:
            found += [Section(str(each.heading), list(each.lines)) for each in projection.briefing(fold)]
        except Exception as error:
            if faults.of_surroundings(error):
                raise
            logger.error("briefing failed", projection=projection.name, error=faults.describe(error))
    return found
