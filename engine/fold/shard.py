"""A shard's archive and the views that follow it. There is no Redis here, so fixtures use it too."""

import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from memfold.engine import private
from memfold.engine.archive import intake
from memfold.engine.archive.intake import Arrival, own_event
from memfold.engine.archive.interface import Archive
from memfold.engine.errors import Unavailable
from memfold.engine.events import TICK, Scope
from memfold.engine.fold import sections
from memfold.engine.fold.delivery import Rebase
from memfold.engine.fold.projection import MAIN, Fold, Layout, Section
from memfold.engine.fold.view import REBUILDS, View
from memfold.engine.settings import Policy
from memfold.engine.sqlite import database
from memfold.engine.times import NEVER

_SCOPES_A_TICK = 200
_CLOSING_PATIENCE = 2
"""In seconds. A view that is busy for longer is left open, which loses nothing."""


class Generation:
    """A full set of views. The live one serves reads, and others are built beside it."""

    def __init__(
        self, folder: Path, layout: Layout, archive: Archive, rebase: Rebase | None, cached: bool = False
    ) -> None:
        folder.mkdir(mode=private.FOLDER_MODE, exist_ok=True)
        self.folder, self.rebase = folder, rebase
        self.views = {name: View(folder / f"{name}.db", ps, archive, rebase, cached) for name, ps in layout.items()}
        self.following = False
        """Whether it is kept up to date like the live one, model calls included."""

    @property
    def lag(self) -> int:
        return max(view.lag for view in self.views.values())

    def close(self) -> None:
        for view in self.views.values():
            view.close()


class Shard:
    """It is safe across threads. Each view is folded by whoever calls its `step`."""

    def __init__(self, folder: Path, archive: Archive, layout: Layout, policy: Policy) -> None:
        self.folder, self.archive, self.layout, self.policy = folder, archive, layout, policy
        self.changed: Callable[[], None] = lambda: None
        """Called when the worker has logged an event of its own."""
        self._staging = threading.RLock()
        rebase = msgspec.convert(archive.note("rebase"), Rebase | None)
        self.live = Generation(folder, layout, archive, rebase, cached=archive.remote)
        self.live.following = True
        for view in self.live.views.values():
            view.backlog.woken = lambda: self.changed()
        self.aside = {
            name: Generation(folder / name, layout, archive, msgspec.convert(rebase, Rebase | None))
            for name, rebase in archive.note("aside", {}).items()
        }
        for unfinished in folder.glob(f"*/{MAIN}.db"):
            if unfinished.parent.name not in self.aside:
                shutil.rmtree(unfinished.parent)

    @property
    def main(self) -> View:
        return self.live.views[MAIN]

    def views(self, *, following: bool = False) -> Iterator[View]:
        for generation in (self.live, *self.aside.values()):
            if generation.following or not following:
                yield from generation.views.values()

    def drop_unrun_views(self) -> None:
        """A view whose projection this worker does not run cannot be erased from. It is rebuilt when it next runs."""
        for path in [*self.folder.glob("view-*.db"), *self.folder.glob("*/view-*.db")]:
            if path.stem not in self.layout:
                database.remove(path)

    def ingest(self, arrivals: list[Arrival]) -> set[tuple[Scope, str]]:
        return intake.ingest(self.archive, arrivals, self.policy)

    def log(self, scope: Scope, kind: str, data: Any, now: int) -> None:
        """Log an event of the worker's own, unless its scope has been erased."""
        with self.archive.writing():
            if self.archive.scope_id(scope):
                self.ingest([own_event(scope, kind, data, now)])
        self.changed()

    def sections(self, main: Fold) -> list[Section]:
        """What all projections add to the briefing of a scope whose main view is being read."""
        return sections.of_scope(self.layout, main, lambda name: self.live.views[name].reading(main.scope_id))

    def catch_up(self) -> None:
        """In this thread, for where no worker runs."""
        for view in self.views(following=True):
            while view.advance():
                pass

    def next_timer(self, views: Sequence[View] = ()) -> int:
        found = (view.next_timers() for view in views or self.views(following=True))
        return min((due for timers in found for due in timers.values()), default=NEVER)

    def tick(self, now: int, views: Sequence[View] = ()) -> None:
        """Log that time has passed, in each scope where a timer is due."""
        due = {id for view in views or self.views(following=True) for id in view.next_timers(now, _SCOPES_A_TICK)}
        with self.archive.writing():
            scopes = [self.archive.scope(scope_id) for scope_id in sorted(due)]
            self.ingest([own_event(stored.scope, TICK, None, now) for stored in scopes if stored.name])
        for erased in [stored for stored in scopes if not stored.name]:  # A cold one's timer would be due for ever.
            for view in self.live.views.values():
                view.backlog.gone(erased.id)
        self.changed()

    def stage(self, name: str, rebase: Rebase | None) -> Generation:
        """Start a generation beside the live one, or go on with the one of that name if its policy is the same."""
        with self._staging:
            old = self.aside.get(name)
            if old and (old.rebase.has(Policy.of(rebase.policy)) if old.rebase and rebase else old.rebase == rebase):
                return old
            self.discard(name)
            self._set_aside(self.aside | {name: Generation(self.folder / name, self.layout, self.archive, rebase)})
            return self.aside[name]

    def discard(self, name: str) -> None:
        with self._staging:
            if generation := self.aside.get(name):
                self._set_aside({other: each for other, each in self.aside.items() if other != name})
                with suppress(Unavailable):  # One that hangs keeps its file open, but nobody can open it again.
                    generation.close()
                shutil.rmtree(generation.folder)

    def _set_aside(self, aside: dict[str, Generation]) -> None:
        self.aside = aside
        self.archive.set_note("aside", {name: generation.rebase for name, generation in aside.items()})

    def promote(self, name: str) -> None:
        """A crash halfway leaves files whose signature does not match, and those are rebuilt."""
        with self._staging:
            generation = self.aside[name]
            generation.following = False
            self.archive.set_note("rebase", generation.rebase)
            self.archive.set_note(REBUILDS, self.archive.note(REBUILDS, 0) + 1)
            self.live.rebase = generation.rebase
            for key, view in generation.views.items():
                for scope_id in view.backlog.scopes():
                    view.catch_up(scope_id)
                self.live.views[key].start_again(view)
            self.discard(name)
        self.changed()

    def tidy(self, *, thoroughly: bool = False) -> None:
        self.archive.tidy(thoroughly=thoroughly)
        for view in self.views():
            with suppress(Unavailable), view.locked(0):
                view.db.shrink()

    def close(self) -> None:
        for view in self.views():
            with suppress(Unavailable):
                view.close(_CLOSING_PATIENCE)
        self.archive.close()
