"""Which projections a store runs."""

import pkgutil
import re
from collections.abc import Iterable

from memfold.engine.errors import InvalidInput
from memfold.engine.fold.projection import MAIN, Layout, Projection
from memfold.engine.runtime.owned import ARCHIVE_GROUP
from memfold.projections.attempts.projection import Attempts
from memfold.projections.facts.projection import Facts
from memfold.projections.search.projection import Search
from memfold.projections.summaries.projection import Summaries
from memfold.projections.work_state.projection import WorkStates


def layout(import_paths: Iterable[str] = ()) -> Layout:
    """The built-in projections share a view, since each emits to those after it. A user's has a view of its own."""
    views: dict[str, list[Projection]] = {MAIN: [WorkStates(), Summaries(), Facts(), Search(), Attempts()]}
    for path in import_paths:
        try:
            projection = pkgutil.resolve_name(path)()
        except Exception as error:
            raise InvalidInput(f"cannot load the projection {path!r}: {type(error).__name__}: {error}") from None
        if not isinstance(projection, Projection):
            raise InvalidInput(f"{path!r} is not a subclass of memfold.Projection")
        name, taken = getattr(projection, "name", ""), {ARCHIVE_GROUP, *(p.name for ps in views.values() for p in ps)}
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,62}", name) or name in taken:
            raise InvalidInput(f"{path!r} needs a name of its own, in lower-case letters, digits and underscores")
        views[f"view-{name}"] = [projection]
    return views
