"""Bringing the facts up to date after statements came or went, in whatever order. Only their neighbours are read."""

from memfold.engine.events import SCOPE_SESSION
from memfold.engine.fold.projection import Fold
from memfold.projections.facts import endings, fact, repeats, statements, table
from memfold.projections.facts.statements import OPEN, Placed, Stored


class Update:
    """Gathers the statements that came and went. `finish` then recomputes the endings and facts that they touch."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._wordings: set[str] = set()
        self._ids: set[str] = set()
        """The ids of statements that came, went or got another subject. Those that name them are looked at again."""
        self._reaching: set[bytes] = set()
        """The places of statements that may now end different ones."""
        self._endable: set[bytes] = set()
        """The places of statements that may now be ended by a different one."""
        self._changing: set[bytes] = set()
        """The places of statements whose words have another effect than before, which may make them facts."""
        self._facts: set[tuple[str | None, bytes]] = set()

    def add(self, placed: Placed) -> None:
        row = statements.insert(self._fold, placed)
        self._reaching.add(row.place)
        self._note(row)

    def remove(self, row: Stored) -> None:
        statements.delete(self._fold, row.place)
        self._changing.update(endings.clear(self._fold, row.place, reaches_too=True))
        self._endable.update(endings.paired_with(self._fold, row.place))
        self._note(row)
        self._show_again(row)

    def marked(self, row: Stored, *, ends_more: bool = False) -> None:
        self._facts.add((row.subject, row.ended_by))
        if ends_more:
            self._reaching.add(row.place)

    def _note(self, row: Stored) -> None:
        self._wordings.update([row.wording] if row.wording else [])
        self._ids.add(row.statement.id)
        self._facts.add((row.subject, row.ended_by))
        if row.statement.line:
            self._fold.touched.update((SCOPE_SESSION, row.statement.line[0].session))

    def _moved(self, before: Stored) -> None:
        """Note a statement that has got another subject."""
        self._wordings.update([before.wording] if before.wording else [])
        self._ids.add(before.statement.id)
        self._facts.add((before.subject, before.ended_by))
        self._reaching.add(before.place)
        self._endable.add(before.place)

    def _show_again(self, row: Stored) -> None:
        """Have its session's digest published again, since that lists the session's ended statements."""
        self._fold.touched.update((SCOPE_SESSION, row.statement.source.session))

    def finish(self) -> set[str]:
        """Returns the ids of the facts that changed."""
        fold = self._fold
        for before, wording in repeats.regroup(fold, sorted(self._wordings)):
            self._wordings.add(wording)
            self._moved(before)
        for wording in self._wordings:
            for before, row in statements.give_subjects(fold, wording):
                self._moved(before)
                self._facts.add((row.subject, row.ended_by))
        self._reaching.update(place for id in self._ids for place in endings.naming(fold, id))
        reaching = [(row, endings.save_reaches(fold, row)) for row in self._rows(self._reaching)]
        self._endable.update(old for row, _ in reaching for old in endings.paired_with(fold, row.place))
        # These go first, so that what a batch has ended in itself is not looked at for each later statement.
        self._settle(settled := self._endable)
        self._settle({old for row, reaches in reaching for old in endings.reached_by(fold, row, reaches, settled)})
        self._facts.update((row.subject, row.ended_by) for row in self._rows(self._changing))
        changed = set[str]()
        for subject, ended_by in self._facts:
            if subject:
                changed |= table.put(fold, subject, ended_by, fact.make(fold, subject, ended_by))
        return changed

    def _rows(self, places: set[bytes]) -> list[Stored]:
        return [row for place in sorted(places) if (row := statements.at(self._fold, place))]

    def _settle(self, places: set[bytes]) -> None:
        """Find anew what ends these statements."""
        fold = self._fold
        for row in self._rows(places):
            found = endings.endings_of(fold, row)
            self._changing.update(endings.clear(fold, row.place), (each.by.place for each in found))
            endings.save(fold, row, found)
            ended_by = new.place if (new := endings.ender(found)) else OPEN
            if ended_by != row.ended_by:
                sql = "UPDATE statements SET ended_by = ? WHERE scope_id = ? AND place = ?"
                fold.db.run(sql, (ended_by, fold.scope_id, row.place))
                self._facts |= {(row.subject, row.ended_by), (row.subject, ended_by)}
                self._show_again(row)
