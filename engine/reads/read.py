"""What a read sees of one scope. It can write nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from memfold.engine.archive.interface import Archive
from memfold.engine.fold import sections
from memfold.engine.fold.projection import MAIN, Fold, Layout, Section
from memfold.engine.reads.order import Behind, Order
from memfold.engine.settings import Settings
from memfold.engine.sqlite.readers import Readers


class Read:
    """What is put in `cache` lasts until the next erasure in any shard."""

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        archive: Archive,
        cache: dict[Any, Any],
        order: Order,
        views: Mapping[str, Readers],
    ) -> None:
        self.settings, self.layout, self.archive, self.cache = settings, layout, archive, cache
        self.scope, self.scope_id = order.scope, archive.scope_id(order.scope)
        self._order, self._views = order, views

    @contextmanager
    def view(self, name: str = MAIN) -> Iterator[Fold]:
        """The scope's rows, with all that was appended before the question. If they lack any, the read starts again."""
        head = self.archive.scope(self.scope_id).head
        with self._rows(name) as fold:
            if fold.folded < min(head, self._order.head or head) or not fold.steady():
                raise Behind
            yield fold

    def sections(self, main: Fold) -> list[Section]:
        return sections.of_scope(self.layout, main, self._rows)

    @contextmanager
    def _rows(self, name: str) -> Iterator[Fold]:
        with self._views[name].reading() as db:
            fold = Fold(db, self.archive, self.scope_id)
            fold.now = self._order.now
            yield fold
