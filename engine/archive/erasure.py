"""Taking events out of the archive. Each change commits with a `Removal`, so a crash only delays what must follow."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from memfold.engine import codec, originals, times
from memfold.engine.archive.intake import tombstone
from memfold.engine.archive.interface import Archive, KnownEvent, Removal, StoredScope
from memfold.engine.events import ERASED, ORIGINAL, RETAINED, RETRACTED, SCOPE_SESSION, Record, Scope, fingerprint

_NOTHING = codec.pack(None)


class TranscriptRow(Struct, array_like=True):
    """With `unique`, the id means this row in whichever session it stands."""

    id: str
    time: int | None
    unique: bool


def _placeholder(kind: str = ERASED) -> Record:
    return Record("", kind, _NOTHING, 0, 0)


def _leave_tombstones(archive: Archive, stored: StoredScope, session: str, known: Collection[KnownEvent]) -> None:
    archive.add_tombstones(
        tombstone(stored.scope, session, each.hash, digest) for each in known for digest in (each.digest, b"")
    )
    archive.add_tombstones(_in_any_session(stored.scope, each.hash) for each in known)


def _in_any_session(scope: Scope, id_hash: bytes) -> bytes:
    return tombstone(scope, SCOPE_SESSION, id_hash, b"any session")


def _time_note(*names: str) -> str:
    return f"erased {fingerprint('names', *names).hex()}"


def note_time(archive: Archive, *names: str) -> None:
    """Note that a tenant, its scope or that scope's session is erased now, under a hash of those names.

    Transcripts are dated by the machine's clock, so this is too.
    """
    with archive.writing():
        archive.set_note(_time_note(*names), times.now())


def erased_rows(archive: Archive, scope: Scope, session: str, rows: list[TranscriptRow], by_hook: bool) -> list[bool]:
    """Which rows of a coding agent's transcript an erasure covers, though the archive may never have had them.

    They are those said before their session was erased, and a fork's copies of erased rows. A hook, which nobody asked
    for these rows, also leaves out all that was said before the scope or the tenant was erased.
    """
    names = (scope.tenant, scope.name, session)
    erased_at = max(archive.note(_time_note(*names[:n])) or 0 for n in ((1, 2, 3) if by_hook else (3,)))
    if not (erased_at or archive.has_tombstones()):
        return [False] * len(rows)
    hashes = [fingerprint(row.id) for row in rows]
    tombstones = [(tombstone(scope, session, hash), _in_any_session(scope, hash)) for hash in hashes]
    existing = archive.tombstones_among([each for pair in tombstones for each in pair])
    erased, missing = [], []
    for row, (here, anywhere) in zip(rows, tombstones, strict=True):
        said_before = row.time is not None and row.time < erased_at
        erased.append(said_before or (row.unique and not existing.isdisjoint((here, anywhere))))
        if erased[-1] and row.unique and anywhere not in existing:
            missing.append(anywhere)
    if missing:  # A fork may copy these too.
        with archive.writing():
            archive.add_tombstones(missing)
    return erased


def announce(archive: Archive, removal: Removal) -> None:
    """The scope's checkpoints hold what is removed, so they go in the same transaction."""
    with archive.writing():
        if archive.scope(removal.scope_id).name:
            archive.delete("checkpoints", removal.scope_id, archive.keys("checkpoints", removal.scope_id))
            archive.update_scope(removal.scope_id, bookmarks=None)
        archive.add_removal(removal)


def erase_events(archive: Archive, stored: StoredScope, session: str, known: Collection[KnownEvent]) -> None:
    positions = sorted(each.position for each in known)
    with archive.writing():
        _leave_tombstones(archive, stored, session, known)
        archive.drop_known(stored.id, session, [each.hash for each in known])
        archive.drop_incidents(stored.id, session)
        _outdate_snapshots(archive, stored, session, positions[0])
        # Retention's marker stands for a whole chunk, and has nothing left of the event whose place it took.
        records = (archive.at(stored.id, session, position) for position in positions)
        archive.replace(stored.id, session, {r.position: _placeholder() for r in records if r and r.kind != RETAINED})
        announce(archive, Removal(stored.id, stored.scope, "erased", session, positions[0], positions))


def erase_originals(archive: Archive, stored: StoredScope, session: str, events: Iterable[str]) -> None:
    """Those that may repeat the events: in their session, and in each session that began as a copy of it."""
    erased, sessions = set(events), [session] if session != SCOPE_SESSION else []
    for name in sessions:
        going = []
        for record in archive.read(stored.id, name):
            if record.kind == ORIGINAL:
                original = originals.read(record.open().data)
                if original.copied_to and original.copied_to not in sessions:
                    sessions.append(original.copied_to)
                if original.of is None or erased.intersection(original.of):
                    going.append(fingerprint(record.id))
                    erased.update(original.of or ())
        if going and (known := archive.known_events(stored.id, name, going)):
            erase_events(archive, stored, name, known)


def erase_session(archive: Archive, stored: StoredScope, session: str) -> None:
    with archive.writing():
        _leave_tombstones(archive, stored, session, archive.known_events(stored.id, session))
        _outdate_snapshots(archive, stored, session, 0)
        archive.drop_session(stored.id, session)
        announce(archive, Removal(stored.id, stored.scope, "erased", session))


def erase_scope(archive: Archive, stored: StoredScope) -> None:
    with archive.writing():
        for session in archive.sessions(stored.id):
            _leave_tombstones(archive, stored, session.name, archive.known_events(stored.id, session.name))
            # Each may still have keys in Redis.
            archive.add_removal(Removal(stored.id, stored.scope, "erased", session.name))
        archive.drop_scope(stored.id)
        announce(archive, Removal(stored.id, stored.scope, "erased", None))


def retract(archive: Archive, stored: StoredScope, session: str, records: Iterable[Record]) -> None:
    """Take events out of contexts and views. The archive keeps them, wrapped, in their places.

    What retention kept of a chunk goes when its marker is among them.
    """
    changed = {}
    for record in records:
        if record.kind == RETAINED:
            changed[record.position] = _placeholder()
        else:
            data, meta = codec.unpack_with_meta(record.payload)
            wrapped = codec.pack({"kind": record.kind, "data": data}, meta)
            changed[record.position] = Record(record.id, RETRACTED, wrapped, 0, 0)
    with archive.writing():
        kept = archive.items("kept", stored.id, session=session)
        archive.delete("kept", stored.id, [item.key for item in kept if item.position in changed])
        _outdate_snapshots(archive, stored, session, min(changed))
        archive.replace(stored.id, session, changed)
        announce(archive, Removal(stored.id, stored.scope, "retracted", session, min(changed), sorted(changed)))


def drop(
    archive: Archive, stored: StoredScope, session: str, start: int, positions: list[int], markers: list[int]
) -> None:
    """For retention. At each marker, projections find what they kept. That has changed from position `start` on."""
    changed = {position: _placeholder() for position in positions} | {at: _placeholder(RETAINED) for at in markers}
    with archive.writing():
        archive.replace(stored.id, session, changed)
        announce(archive, Removal(stored.id, stored.scope, "dropped", session, start, sorted(changed)))


def rewritten(archive: Archive, stored: StoredScope, session: str, start: int) -> None:
    """An answer, or what retention kept, has changed for the session's chunk that holds position `start`."""
    if session != SCOPE_SESSION:
        announce(archive, Removal(stored.id, stored.scope, "rewritten", session, start, []))


def _outdate_snapshots(archive: Archive, stored: StoredScope, session: str, position: int) -> None:
    """Nothing is known of what a user's projection has made of an event behind the horizon."""
    first = archive.at(stored.id, session, position) if stored.horizon else None
    if first and first.seq <= stored.horizon:
        archive.delete("snapshots", stored.id, archive.keys("snapshots", stored.id))
