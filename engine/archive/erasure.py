"""Taking events out of the archive, and then out of all that was derived from them.

The archive's change commits together with a note of what remains to be done, and `resume` works that off. So a
crash at any point only delays the rest.
"""

import threading
import time
from collections.abc import Callable, Collection

import msgspec
from msgspec import Struct

from memfold.engine import codec
from memfold.engine.archive.sqlite import tombstone
from memfold.engine.errors import Unavailable
from memfold.engine.events import ERASED, INTERNAL, RETRACTED, SCOPE_SESSION, Record, Scope, Source, fingerprint
from memfold.engine.fold.shard import Shard
from memfold.engine.redis import keys, lua
from memfold.engine.redis.connection import command, script
from memfold.engine.redis.publisher import Relay
from memfold.engine.times import NEVER

_NOTHING = codec.pack(None)
_REWRITING = threading.Lock()
_OF_A_SCOPE = ("answers", "embeddings", "incidents", "samples", "snapshots", "horizons")


class _Unfinished(Struct):
    """`since` is the first seq that changed. With `wipe`, the old bytes must leave the files too."""

    scope_id: int
    scope: Scope
    sessions: list[str]
    since: int
    wipe: bool


def erase(shard: Shard, scope: Scope, session: str | None, ids: Collection[str] | None = None) -> int:
    """Erase some events of a session, a whole session, or with no session the scope. Returns how many there were."""
    archive, run = shard.archive, shard.archive.db.run
    scope_id, count, since = archive.scope_id(scope), 0, NEVER
    sql = "SELECT id, name, events FROM sessions WHERE scope_id = ?1 AND (?2 IS NULL OR name = ?2)"
    found = run(sql, (scope_id, session)).fetchall()
    with archive.writing():
        for session_id, name, events in found:
            marks = run("SELECT hash, digest, position FROM ids WHERE session_id = ?", (session_id,)).fetchall()
            if ids is not None:
                wanted = set(map(fingerprint, ids))
                marks = [mark for mark in marks if mark[0] in wanted]
            if not marks and ids is not None:
                continue
            run_many, start = archive.db.run_many, min((mark[2] for mark in marks), default=0)
            archive.bury(tombstone(scope, name, mark[0], digest) for mark in marks for digest in (mark[1], b""))
            run_many("DELETE FROM ids WHERE session_id = ? AND hash = ?", [(session_id, mark[0]) for mark in marks])
            since = min([since, *(record.seq for record in archive.read(scope_id, name, start, start + 1))])
            if ids is None:
                count += len(marks) if name == SCOPE_SESSION else events
                run("DELETE FROM segments WHERE session_id = ?", (session_id,))
                run("DELETE FROM sessions WHERE id = ?", (session_id,))
            else:
                count += len(marks)
                replace(shard, scope_id, session_id, start, lambda record: record.id in ids)
            run("DELETE FROM incidents WHERE scope_id = ? AND session = ?", (scope_id, name))
        if since == NEVER:
            return 0
        archive.segments.drop_unused_payloads(scope_id)
        if session is None:
            for table in _OF_A_SCOPE:
                run(f"DELETE FROM {table} WHERE scope_id = ?", (scope_id,))
            run("DELETE FROM scopes WHERE id = ?", (scope_id,))
        note(shard, scope_id, scope, [name for _, name, _ in found], since, wipe=True)
    archive.segments.forget_cache()
    return count


def retract(shard: Shard, scope: Scope, session: str, records: list[Record]) -> None:
    """Take events out of contexts and views. The archive keeps them, wrapped, in their places."""
    archive = shard.archive
    scope_id = archive.scope_id(scope)
    if records and (stored := archive.session(scope_id, session)):
        ids = {record.id for record in records}
        replace(shard, scope_id, stored.id, records[0].position, lambda record: record.id in ids, keep=True)
        note(shard, scope_id, scope, [session], records[0].seq, wipe=False)


def replace(
    shard: Shard, scope_id: int, session_id: int, start: int, chosen: Callable[[Record], bool], keep: bool = False
) -> None:
    """Put placeholders in place of the `chosen` events from position `start` on."""

    def change(record: Record) -> Record:
        if not chosen(record):
            return record
        if not record.kind.startswith(INTERNAL):
            sql = "UPDATE sessions SET events = events - 1, bytes = bytes - ? WHERE id = ?"
            shard.archive.db.run(sql, (len(record.payload), session_id))
        if keep:
            wrapped = codec.pack({"kind": record.kind, "data": codec.unpack(record.payload)})
            return msgspec.structs.replace(record, kind=RETRACTED, payload=wrapped)
        return msgspec.structs.replace(record, id="", kind=ERASED, payload=_NOTHING)

    shard.archive.segments.rewrite(scope_id, session_id, start, change)


def note(shard: Shard, scope_id: int, scope: Scope, sessions: list[str], since: int, *, wipe: bool) -> None:
    """Leave work for `resume`. Call it in the transaction that changes the archive."""
    db, work = shard.archive.db, _Unfinished(scope_id, scope, sessions, since, wipe)
    db.put("unfinished", [*db.get("unfinished", []), work])
    db.put("erasures", db.get("erasures", 0) + 1)  # Tells caches that documents have been numbered anew.


def resume(relay: Relay) -> bool:
    """Derive again what erased events had touched, in every generation of views and in Redis.

    False if someone who is reading the files keeps their old pages alive. The next call tries again.
    """
    shard = relay.open()
    archive, run = shard.archive, shard.archive.db.run
    unfinished = msgspec.convert(archive.db.get("unfinished", []), list[_Unfinished])
    for work in unfinished:
        scope_id = work.scope_id
        shard.drop_unrun_views()
        shard.catch_up()
        if work.wipe:
            for key, shown in run("SELECT key, sources FROM answers WHERE scope_id = ?", (scope_id,)).fetchall():
                if any(archive.position(scope_id, source) is None for source in codec.thaw(shown, list[Source])):
                    run("DELETE FROM answers WHERE scope_id = ? AND key = ?", (scope_id, key))
        needed = set[str]().union(*(view.derive_again(scope_id) for view in shard.views()))
        if work.wipe:
            # An answer is keyed by its input. One that the fold no longer asks for may have had erased input.
            later = run("SELECT key FROM answers WHERE scope_id = ? AND seq >= ?", (scope_id, work.since)).fetchall()
            unneeded = [(scope_id, key) for (key,) in later if key not in needed]
            with archive.db.transaction():
                archive.db.run_many("DELETE FROM answers WHERE scope_id = ? AND key = ?", unneeded)
            drop_unused_embeddings(shard, scope_id)
        _refresh_redis(relay, work)
    if unfinished:
        # The note names what was erased, so it goes before the files are rewritten, and a flag stands in for it.
        with archive.db.transaction():
            archive.db.put("unwiped", archive.db.get("unwiped") or any(work.wipe for work in unfinished))
            archive.db.put("unfinished", [])
    if archive.db.get("unwiped"):
        for db in shard.databases():
            db.wipe()
        if relay.settings.rewrite_aof:
            _rewrite_aof(relay)
        with archive.db.transaction():
            archive.db.put("unwiped", False)
            archive.db.put("old pages", True)
    if archive.db.get("old pages"):
        if not all([db.checkpoint() for db in shard.databases()]):  # noqa: C419
            return False
        archive.db.put("old pages", False)
    return True


def _rewrite_aof(relay: Relay) -> None:
    client = relay.redis.client
    node = client.get_redis_connection(client.get_node_from_key(relay.keys.state)) if relay.redis.cluster else client

    def wait() -> str:
        while (info := node.info("persistence"))["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]:
            time.sleep(0.02)
        return str(info["aof_last_bgrewrite_status"])

    with _REWRITING:
        wait()  # A rewrite that is under way began with the erased data.
        node.bgrewriteaof()
        if wait() != "ok":
            raise Unavailable("Redis could not rewrite its AOF; see its log. The erasure goes on in the background")


def drop_unused_embeddings(shard: Shard, scope_id: int) -> None:
    """Delete the embeddings whose text no view holds. A view lists those it wants in a table named `embedded`."""
    stored = shard.archive.db.run("SELECT DISTINCT hash FROM embeddings WHERE scope_id = ?", (scope_id,))
    unused = set(stored)
    for view in shard.views() if unused else ():
        if view.db["embedded"].exists():
            unused -= set(view.db.run("SELECT hash FROM embedded WHERE scope_id = ?", (scope_id,)))
    with shard.archive.db.transaction():
        sql = "DELETE FROM embeddings WHERE scope_id = ? AND hash = ?"
        shard.archive.db.run_many(sql, [(scope_id, hash) for (hash,) in unused])


def _refresh_redis(relay: Relay, work: _Unfinished) -> None:
    """Other sessions' fronts may quote the erased one, so each that is hot is published again."""
    archive, redis = relay.open().archive, relay.redis
    names = {name for (name,) in archive.db.run("SELECT name FROM sessions WHERE scope_id = ?", (work.scope_id,))}
    for name in sorted(names | set(work.sessions)):
        prefix = relay.keys.session(work.scope, name)
        if not redis.run(command("EXISTS", *keys.session_keys(prefix))):
            continue
        relay.settle(work.scope, name, restore=name in work.sessions)
        if name not in names or name == SCOPE_SESSION:
            redis.run(script(lua.DROP, keys.session_keys(prefix)))
    redis.run(command("DEL", relay.keys.scope(work.scope)))
    for view in relay.open().views():
        view.touched = {each for each in view.touched if each[0] != work.scope_id}
    relay.publish(work.scope_id)
