"""A view: the projections that write one file, and a position in the archive for each scope.

Live work, rebuilds and fixtures all go through `View.step`.
"""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

import structlog

from memfold.engine import batches, faults
from memfold.engine.archive.interface import Archive, Removal
from memfold.engine.errors import Unavailable
from memfold.engine.events import SCOPE_SESSION, Record, fingerprint
from memfold.engine.fold import checkpoint, one_at_a_time, sections, snapshot
from memfold.engine.fold.backlog import Backlog
from memfold.engine.fold.bookmarks import Bookmarks
from memfold.engine.fold.delivery import Delivery, Rebase
from memfold.engine.fold.file import Opening, ViewFile, tables
from memfold.engine.fold.projection import MAIN, Fold, Projection
from memfold.engine.sqlite import database
from memfold.engine.sqlite.database import Writer
from memfold.engine.times import NEVER

logger = structlog.get_logger()

_FORMAT = 3
"""Of the tables that every view has."""
_SHORTEST_STEP, _LONGEST_STEP = 0.01, 0.25
"""In seconds. A step ends early for one who waits, but not so soon that commits take all the time."""
_READS_AT_ONCE = 4
"""In the read process. More would only take turns at its interpreter, and all end late."""
REBUILDS = "rebuilds"
"""The note that counts the rebuilds that were swapped in. Checkpoints from before one have the rows that it mended."""
_WHOLE_VIEW = 0
"""Stands for a scope's id where the lock itself is waited for."""
_POSITIONS = "SELECT scope_id, position FROM _scopes WHERE scope_id NOT IN (SELECT scope_id FROM _replays)"


class View:
    """Writing takes `lock`. Reading takes none. One that is `cached` loads each scope when it is needed."""

    def __init__(
        self,
        path: Path,
        projections: Sequence[Projection],
        archive: Archive,
        rebase: Rebase | None,
        cached: bool = False,
    ) -> None:
        self.path, self.projections, self.archive, self.rebase = path, projections, archive, rebase
        self.name = path.stem.removeprefix("view-")
        self.by_session = all(type(each).on_removal is not Projection.on_removal for each in projections)
        """Whether it takes events out by itself. If not, the scope is folded again."""
        self.briefs = sections.any_from(projections)
        self.read_slots = threading.Semaphore(_READS_AT_ONCE)
        self.lock = threading.RLock()
        self._holders, self._began = 0, 0.0
        self._swap = threading.RLock()
        """Held while the file is replaced, so that a read waits for the new one."""
        self.backlog = Backlog(archive)
        self.touched: set[tuple[int, str]] = set()
        """Scopes and sessions whose digests are to be made again. Whoever publishes empties it."""
        self._cached = cached
        if cached:  # It may be from before another owner's erasure, or hold half of a scope.
            database.remove(path)
        self._open()

    @property
    def db(self) -> Writer:
        return self._file.db

    def _open(self) -> None:
        shape = [[p.name, p.version, p.schema] for p in self.projections]
        signature = [self.archive.identity, _FORMAT, shape, self.rebase.seq if self.rebase else None]
        self._file, self._unfolded = ViewFile(self.path), dict[int, tuple[int, list[Record], int]]()
        if not self._usable(signature):
            self._file.close()
            database.remove(self.path)
            self._file = ViewFile(self.path)
            self._file.create(self.projections, removal=self.archive.last_removal(), signature=signature)
        self.removal: int = self.db.get("removal")
        """The number of the last one that it has dealt with."""
        of_rows = fingerprint(json.dumps([signature, self.archive.note(REBUILDS, 0)]))
        self.bookmarks = Bookmarks(self.archive, self.path.stem, of_rows) if self._cached else None
        self.copyable = self._cached and checkpoint.possible(self.db)
        self._loading: dict[int, list[str]] = {}
        """For each scope that is half loaded, the pieces to come. With none, it is to be folded from its start."""
        self.backlog.start_from(dict(self.db.run(_POSITIONS)), self.bookmarks)

    def _usable(self, signature: list[object]) -> bool:
        """Whether the view's file can be folded on from where it stands.

        It cannot if it is of other code or another archive, is ahead of the archive, or has missed a removal.
        """
        try:
            if self.db.get("signature") != signature:
                return False
            self.db.run(_POSITIONS).fetchall()  # Damage here must be met now.
            newest, last = self.db.value("SELECT max(position) FROM _scopes") or 0, self.archive.last_removal()
            return newest <= self.archive.head and last - len(self.archive.removals()) <= self.db.get("removal") <= last
        except sqlite3.DatabaseError as error:
            if not database.damaged(error):
                raise
            return False

    def start_again(self, source: "View | None" = None) -> None:
        """From nothing, or from the file of `source`, which is closed."""
        with self.locked(), self._swap:
            self._file.close()
            database.remove(self.path)
            if source:
                source.close()
                source.path.rename(self.path)
                self.rebase = source.rebase
            self._open()

    @contextmanager
    def locked(self, seconds: float = 30) -> Iterator[None]:
        """The lock, for a thread that must not hang with a projection."""
        with self.backlog.wanting(_WHOLE_VIEW):
            if not self.lock.acquire(timeout=seconds):
                raise Unavailable(f"the view {self.name!r} has been busy with one event for {seconds:g} s")
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            self.lock.release()

    @contextmanager
    def held(self) -> Iterator[Opening]:
        """Its file, which is not replaced meanwhile."""
        with ExitStack() as stack:
            with self._swap:
                opening = stack.enter_context(self._file.held())
            yield opening

    @contextmanager
    def reading(self, scope_id: int) -> Iterator[Fold]:
        with self.held(), self._file.readers.reading() as db:
            yield Fold(db, self.archive, scope_id)

    @property
    def lag(self) -> int:
        """At most this many events are not folded."""
        return max(self.archive.head - self.backlog.reached(), 0) if self.backlog.scopes() else 0

    def advance(self, limit: int = batches.BATCH) -> bool:
        """Take a step in the scopes that someone waits for, or else in all. False if none is behind."""
        if scopes := self.backlog.scopes():
            self.step(*([id for id in scopes if id in self.backlog.wanted] or scopes), limit=limit)
        else:
            self.take_removals()
        return bool(scopes)

    def catch_up(self, scope_id: int, upto: int | None = None) -> None:
        """Fold one scope as far as the archive has it now, or `upto` a seq."""
        head = self.archive.scope(scope_id).head if upto is None else upto
        self.take_removals()
        with self.backlog.wanting(scope_id):
            while self.backlog.position(scope_id) < min(head, self.archive.scope(scope_id).head):
                self.step(scope_id, upto=NEVER if upto is None else upto)

    def step(self, *scope_ids: int, limit: int = batches.BATCH, upto: int = NEVER) -> None:
        """One transaction, with up to `limit` events of each scope that there is time for.

        It starts from the positions that the file has, so a stale worker folds nothing twice.
        """
        if _WHOLE_VIEW in self.backlog.wanted:
            time.sleep(_SHORTEST_STEP / 10)  # The lock is not fair, and this thread may just have had it.
        self.take_removals()
        with self._writing():
            self._began, positions = time.monotonic(), dict[int, int]()
            if self._load_piece(scope_ids[0]):
                return self._moved(scope_ids[0], self._position(scope_ids[0]))
            with self._transaction():
                for scope_id in scope_ids:
                    if positions and (self._out_of_time() or (self.bookmarks and not self._position(scope_id))):
                        break
                    positions[scope_id] = self._replay(scope_id, limit) or self._fold_next(scope_id, limit, upto)
            for scope_id, position in positions.items():
                self._moved(scope_id, position)

    def _out_of_time(self, folding: int | None = None) -> bool:
        if (taken := time.monotonic() - self._began) <= _SHORTEST_STEP:
            return False
        others_wait = len(self.backlog.wanted) > (folding in self.backlog.wanted)
        return others_wait or taken > _LONGEST_STEP or (self.name == MAIN and one_at_a_time.hurried())

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Sessions count as touched only once it has committed, or they might be published as they were."""
        self._touching: set[tuple[int, str]] = set()
        try:
            with self.db.transaction():
                yield
        except BaseException:
            self._unfolded.clear()
            raise
        self.touched.update(self._touching)

    def _load_piece(self, scope_id: int) -> bool:
        """False if the scope has no checkpoint to go on with."""
        if not self.bookmarks or self._position(scope_id):
            return False
        if (keys := self._loading.get(scope_id)) is None:
            found = self.bookmarks.of(self.archive.scope(scope_id)).checkpoint
            keys = [found.key(piece) for piece in range(found.pieces)]
        if not keys:
            return False
        try:
            with self.db.transaction():
                checkpoint.load(self.archive, scope_id, keys[0], self.db)
        except Exception as error:  # Folding the scope gives the right rows all the same.
            if faults.of_surroundings(error):
                raise
            logger.warning("checkpoint not loaded; folding the scope", view=self.name, error=faults.describe(error))
            with self.db.transaction():
                self._delete(scope_id)
            self._loading[scope_id] = []
        else:
            self._loading[scope_id] = keys[1:]
            if len(keys) == 1:
                del self._loading[scope_id]
        return True

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self.lock:
            if self._file.closed:
                raise Unavailable(f"the view {self.name!r} is closed")
            yield

    def _moved(self, scope_id: int, position: int) -> None:
        if not (stored := self.archive.scope(scope_id)).name:
            self.backlog.gone(scope_id)
        else:
            replaying = self.db.value("SELECT 1 FROM _replays WHERE scope_id = ?", scope_id)
            if self.briefs and self.name != MAIN:  # The built-in projections say when theirs changes.
                self.touched.add((scope_id, SCOPE_SESSION))
            self.backlog.moved(scope_id, 0 if replaying else position, stored.head)

    def _position(self, scope_id: int) -> int:
        return self.db.value("SELECT position FROM _scopes WHERE scope_id = ?", scope_id) or 0

    def _delivery(self, scope_id: int, **options: object) -> Delivery:
        def enough() -> bool:
            # A holder's lock outlasts this step, so short ones would let nobody else in.
            return not self._holders and self._out_of_time(scope_id)

        open_fold = partial(Fold, self.db, self.archive, scope_id)
        return Delivery(self.projections, open_fold, enough, rebase=self.rebase, **options)  # type: ignore[arg-type]

    def _fold_next(self, scope_id: int, limit: int, upto: int) -> int:
        position = self._position(scope_id)
        after, records, reached = self._unfolded.pop(scope_id, (None, [], 0))
        if after != position:
            records, reached = self.archive.read_scope(scope_id, position, limit)
        horizon = 0 if self.by_session else self.archive.scope(scope_id).horizon
        if reached <= position or self._removal_pending():  # What was read may be from before or after it.
            return position
        if not position:
            self.db.run("INSERT OR IGNORE INTO _scopes VALUES (?, 0, ?)", (scope_id, -NEVER))
            if horizon:
                snapshot.load(self.archive, scope_id, self.projections[0], self.db)
        delivery = self._delivery(scope_id, horizon=horizon)
        wanted = list(takewhile(lambda record: record.seq <= upto, records))
        done = delivery.fold(wanted)
        position = min(reached, upto) if done == len(wanted) else wanted[done - 1].seq
        self.db.run("UPDATE _scopes SET position = ? WHERE scope_id = ?", (position, scope_id))
        self._touching.update((scope_id, session) for session in delivery.touched)
        if done < len(records):  # Only the last scope to give up its turn keeps what it had read.
            self._unfolded = {scope_id: (position, records[done:], reached)}
        return position

    def _replay(self, scope_id: int, limit: int) -> int:
        """Give a session's events again to the projections that want them. Returns 0 if none does."""
        row = self.db.run("SELECT session, starts FROM _replays WHERE scope_id = ? LIMIT 1", (scope_id,)).fetchone()
        if not row:
            return 0
        session, starts, position = row[0], json.loads(row[1]), self._position(scope_id)
        folded = takewhile(lambda r: r.seq <= position, self.archive.read(scope_id, session, min(starts.values())))
        records = next(batches.split(islice(folded, min(limit, batches.REPLAYED)), lambda r: len(r.payload)), [])
        if self._removal_pending():
            return position
        if not records:
            self.db.run("DELETE FROM _replays WHERE scope_id = ? AND session = ?", (scope_id, session))
            return position
        delivery = self._delivery(scope_id, starts=starts)
        following = records[delivery.fold(records) - 1].position + 1
        self._note_replay(scope_id, session, {name: max(start, following) for name, start in starts.items()})
        self._touching.update((scope_id, each) for each in delivery.touched)
        return position

    def _note_replay(self, scope_id: int, session: str, starts: dict[str, int]) -> None:
        self.db.run("REPLACE INTO _replays VALUES (?, ?, ?)", (scope_id, session, json.dumps(starts)))

    def _removal_pending(self) -> bool:
        return bool(self.archive.last_removal() != self.db.get("removal"))

    def take_removals(self) -> None:
        """Delete what came from removed events. What must be folded again for them is left to `step`."""
        while self.removal < self.archive.last_removal():
            with self._writing():
                self._unfolded.clear()
                with self._transaction():
                    pending, scopes = self.archive.removals(self.db.get("removal")), set()
                    number = max(pending, default=self.db.get("removal"))
                    for removal in pending.values():
                        self._remove(removal)
                        scopes.add(removal.scope_id)
                    self.db.put("removal", number)
                for scope_id in scopes:
                    self._loading.pop(scope_id, None)
                    self._moved(scope_id, self._position(scope_id))
                self.removal = number

    def _remove(self, removal: Removal) -> None:
        scope_id, stored = removal.scope_id, self.archive.scope(removal.scope_id)
        if not (position := self._position(scope_id)):
            return self._delete(scope_id) if scope_id in self._loading else None
        if self.by_session and stored.name and removal.session is not None:
            try:
                return self._remove_from_session(removal, removal.session)
            except Exception as error:  # Folding the scope again gives the right rows all the same.
                if faults.of_surroundings(error):
                    raise
                logger.error("removal failed; folding the scope again", view=self.name, error=faults.describe(error))
        elif removal.cause == "rewritten" or (removal.cause == "dropped" and position >= stored.horizon):
            return  # Its rows are those that the snapshot has.
        self._delete(scope_id)

    def _delete(self, scope_id: int) -> None:
        for table in tables(self.db):
            self.db.run(f'DELETE FROM "{table}" WHERE scope_id = ?', (scope_id,))

    def _remove_from_session(self, removal: Removal, session: str) -> None:
        run, key = self.db.run, (removal.scope_id, session)
        delivery = self._delivery(removal.scope_id)
        starts = delivery.remove(removal)
        self._touching.update((removal.scope_id, each) for each in delivery.touched)
        earlier = self.db.value("SELECT starts FROM _replays WHERE scope_id = ? AND session = ?", *key)
        for name, start in json.loads(earlier or "{}").items():
            starts[name] = min(start, starts.get(name, start))
        parked = "DELETE FROM dead_letters WHERE scope_id = ? AND session = ?"
        if removal.positions is None:
            run(parked, key)
            run("DELETE FROM _replays WHERE scope_id = ? AND session = ?", key)
            return
        run(f"{parked} AND position IN (SELECT value FROM json_each(?))", (*key, json.dumps(removal.positions)))
        self.db.run_many(f"{parked} AND projection = ? AND position >= ?", [(*key, *pair) for pair in starts.items()])
        if starts:
            self._note_replay(*key, starts)

    def unmark(self, scope_ids: set[int]) -> None:
        """Have the shard's next owner load these scopes too, unless they are given new bookmarks first."""
        if self.bookmarks and scope_ids:
            with self.archive.writing():
                for scope_id in scope_ids:
                    if self.bookmarks.of(self.archive.scope(scope_id)).idle:
                        self.bookmarks.update(scope_id, idle=False)
            self.backlog.unmark(scope_ids)

    def next_timers(self, until: int = NEVER, most: int = 1) -> dict[int, int]:
        """When the first timer is due in each scope. One that is behind may hold timers that its log already fires."""
        behind, found = set(self.backlog.scopes()), dict[int, int]()
        with self.held(), self._file.readers.reading() as db:
            sql = "SELECT scope_id, due FROM _timers INDEXED BY _timers_by_due WHERE due <= ? ORDER BY due"
            for scope_id, due in db.run(sql, (until,)):
                if scope_id not in behind:
                    found.setdefault(scope_id, due)
                if len(found) == most:
                    break
        return found | self.backlog.alarms(until, most)

    def close(self, patience: float = 30) -> None:
        with self.locked(patience):
            self._file.close()
