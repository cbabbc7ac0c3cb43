"""Noticing that Redis and a shard's archive have parted ways: the operator is told, and Redis is set right."""

import json
import threading

from memfold.engine import times
from memfold.engine.errors import StoreError
from memfold.engine.redis import keys, log, lua
from memfold.engine.redis.connection import command, script
from memfold.engine.redis.lease import Remembered
from memfold.engine.redis.publisher import Relay

_KEYS_A_CALL = 1000
_RESTORE = b"restore"


class Recovery:
    """Redis keeps the signs of a fault until it is dealt with, so a recovery that is cut short starts again."""

    def __init__(self, relay: Relay, stopping: threading.Event) -> None:
        self._relay, self._stopping = relay, stopping
        self._running = threading.Lock()
        self._rival_reported = 0

    def renew(self) -> bool:
        """Renew the lease. True if `run` has work to do."""
        acknowledged = self._relay.acknowledged  # Read first: a batch may be acknowledged during the call.
        found = self._relay.claim()
        return bool(found.rival or found.republish or self._parted(found, acknowledged))

    def _parted(self, found: Remembered, acknowledged: int) -> tuple[str, str] | None:
        """The kind and text of the incident, if Redis is not as this archive left it."""
        head = self._relay.shard.archive.head if self._relay.shard else 0
        if found.head is None:
            return "redis_lost", "Redis came back empty; events that were not yet archived are lost"
        if int(found.head) > head:
            return "archive_behind", (
                f"the archive is an older copy: it ends at {head:,}, and Redis had trimmed up to {int(found.head):,}. "
                "The events between are lost"
            )
        if int(found.head) < acknowledged:
            return "redis_rolled_back", (
                "Redis went back to an earlier state, in a failover or restart; "
                "later events that were not yet archived are lost"
            )
        if found.server != found.last_server:
            return "redis_changed", (
                "Redis restarted, failed over or moved the shard; "
                "an event that it had not persisted or replicated, and that was not yet archived, is lost"
            )
        return None

    def run(self) -> None:
        if self._running.acquire(blocking=False):
            try:
                if republish := self.reintroduce():
                    self._republish(restore=republish == _RESTORE)
            finally:
                self._running.release()

    def reintroduce(self) -> bytes | None:
        """Report what happened, and tell Redis what the archive has. Returns the mark of what is left to republish."""
        relay = self._relay
        if not (shard := relay.shard):
            found = relay.claim()
            if not found.rival:  # With no archive there is nothing to compare, and nothing to publish.
                self._check_shards()
                self._introduce([], "server", found.server, *(() if found.head else ("head", 0)))
                relay.redis.run(command("HDEL", relay.keys.state, "republish"))
                return None
            shard = relay.open()
        with shard.lock:
            if self._stopping.is_set():
                return None
            found, archive = relay.claim(), shard.archive
            if found.rival:
                # A supervisor that keeps restarting it must not crowd out the other incidents.
                if relay.clock() - self._rival_reported > times.HOUR:
                    relay.report("second_worker", "a second worker asked for this shard, and was refused")
                    self._rival_reported = relay.clock()
                relay.redis.run(command("HDEL", relay.keys.state, "rival"))
            if not (incident := self._parted(found, relay.acknowledged)):
                return found.republish
            self._check_shards()
            relay.roster.write(archive)
            state: list[object] = ["server", found.server, "head", archive.head, "roster_head", archive.head]
            republish = found.republish
            # A server that was stopped together with its worker is not remembered, and has lost nothing.
            if incident[0] != "redis_changed" or found.last_server:
                scopes = archive.scopes()
                if scopes or incident[0] != "redis_lost":
                    relay.report(*incident)
                self._introduce([relay.keys.scope(scope) for scope in scopes.values()])
                sessions = archive.db.run("SELECT scope_id, name FROM sessions")
                while page := sessions.fetchmany(_KEYS_A_CALL):
                    self._introduce([relay.keys.session(scopes[id], name) for id, name in page])
                # What was erased may have come back, and counting a session's events would not show it.
                anew = republish == _RESTORE or incident[0] == "archive_behind" or archive.db.get("erasures")
                republish = _RESTORE if anew else b"1"
                state += ("republish", republish)
            self._introduce([], *state)
            relay.acknowledged = archive.head
            return republish

    def _republish(self, *, restore: bool) -> None:
        self._relay.publish_hot(restore=restore, stopping=self._stopping.is_set)
        self._relay.redis.run(command("HDEL", self._relay.keys.state, "republish"))

    def _introduce(self, prefixes: list[str], *state: object) -> None:
        """Add sessions and scopes to the Bloom filter, and set fields of the shard's state."""
        bits, shard = [bit for prefix in prefixes for bit in keys.seen_bits(prefix)], self._relay.keys
        self._relay.redis.run(script(lua.INTRODUCE, (shard.state, shard.seen), json.dumps(bits), *state))

    def _check_shards(self) -> None:
        redis, own = self._relay.redis, self._relay.settings.shards
        if (found := redis.run(log.open_store(own))) != own:
            raise StoreError(
                f"{redis.name} was emptied, and a client has set it up for {found} shards; this store has {own}. "
                f"Set MEMFOLD_SHARDS={own} for every client, then empty it again"
            )
