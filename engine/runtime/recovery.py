"""Noticing that Redis and a shard's archive have parted ways: the operator is told, and Redis is set right."""

import threading

from memfold.engine import times
from memfold.engine.errors import StoreError
from memfold.engine.redis import log, lua
from memfold.engine.redis.connection import command, script
from memfold.engine.redis.lease import Remembered
from memfold.engine.runtime.owned import OwnedShard

_UNFINISHED, _LOST, _RESTORE = b"1", b"lost", b"restore"
"""Why to republish: the last worker did not finish, Redis may have lost something, or it may hold too much."""


class Recovery:
    """Redis keeps the signs of a fault until it is dealt with, so a recovery that is cut short starts again."""

    def __init__(self, owned: OwnedShard) -> None:
        self._owned, self._stopping = owned, owned.stopping
        self._running = threading.Lock()
        self._rival_reported = 0
        self._introduced = False
        """From then on, a Redis that does not know the shard has lost it, even if no event was ever archived."""

    def renew(self) -> bool:
        """Renew the lease. True if `run` has work to do."""
        acknowledged = self._owned.acknowledged  # Read first: a batch may be acknowledged during the call.
        found = self._owned.claim()
        return bool(found.rival or found.republish or self._parted(found, acknowledged))

    def _parted(self, found: Remembered, acknowledged: int) -> tuple[str, str] | None:
        """The kind and text of the incident, if Redis is not as this archive left it."""
        head = self._owned.shard.archive.head if self._owned.shard else 0
        if found.head is None:
            return "redis_lost", "Redis came back empty; events that were not yet archived are lost"
        if int(found.head) > head:
            return "archive_behind", (
                f"the archive is an older copy: it ends at {head:,}, and Redis had trimmed up to {int(found.head):,}. "
                "The events between are lost"
            )
        if found.went_back:
            return "archive_behind", (
                "Postgres went back to an earlier state, in a failover or restore; "
                "what was written to the shard since is lost, erasures too"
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

    def run(self) -> bool:
        """False if another thread is at it."""
        if not self._running.acquire(blocking=False):
            return False
        try:
            if republish := self.reintroduce():
                self._republish(republish)
        finally:
            self._running.release()
        return True

    def reintroduce(self) -> bytes | None:
        """Report what happened, and tell Redis what the archive has. Returns the mark of what is left to republish."""
        owned = self._owned
        if not (shard := owned.shard):
            found = owned.claim()
            if not (found.rival or (self._introduced and found.head is None)):
                # With no archive there is nothing to compare, and nothing to publish.
                self._check_shards()
                self._introduce("server", found.server, "roster", "whole", *(() if found.head else ("head", 0)))
                owned.redis.run(command("HDEL", owned.keys.state, "republish"))
                return None
            shard = owned.open()
        with owned.publisher.lock:
            if self._stopping.is_set():
                return None
            found, archive = owned.claim(), shard.archive
            if found.rival:
                # A supervisor that keeps restarting it must not crowd out the other incidents.
                if owned.clock() - self._rival_reported > times.HOUR:
                    owned.report("second_worker", "a second worker asked for this shard, and was refused")
                    self._rival_reported = owned.clock()
                owned.redis.run(command("HDEL", owned.keys.state, "rival"))
            if archive.note("republish"):  # A migration has changed the archive.
                self._introduce("republish", _RESTORE)
                archive.set_note("republish", None)
                found = owned.claim()
            if not (incident := self._parted(found, owned.acknowledged)):
                if owned.tenure and found.roster:  # Writing it would read every session's name.
                    owned.publisher.roster.written = True
                return found.republish
            self._check_shards()
            owned.publisher.roster.write(archive)
            state: list[object] = ["server", found.server, "head", archive.head]
            republish = found.republish
            # A server that was stopped together with its worker is not remembered, and has lost nothing.
            if incident[0] != "redis_changed" or found.last_server:
                if archive.head or self._introduced or incident[0] != "redis_lost":
                    owned.report(*incident)
                # What was erased may have come back, and counting a session's events would not show it.
                anew = republish == _RESTORE or incident[0] == "archive_behind" or archive.last_removal()
                republish = _RESTORE if anew else _LOST
                state += ("republish", republish)
            self._introduce(*state)
            if found.went_back:
                owned.redis.run(command("HDEL", owned.keys.state, "went_back"))
            owned.acknowledged = archive.head
            return republish

    def _republish(self, why: bytes) -> None:
        self._owned.publisher.republish(
            restore=why == _RESTORE, cold=why != _UNFINISHED, stopping=self._stopping.is_set
        )
        self._owned.redis.run(command("HDEL", self._owned.keys.state, "republish"))

    def _introduce(self, *state: object) -> None:
        """Set fields of the shard's state."""
        lease = self._owned.lease
        lease.fenced(script(lua.INTRODUCE, (self._owned.keys.state,), lease.token, *state))
        self._introduced = True

    def _check_shards(self) -> None:
        redis, own = self._owned.redis, self._owned.settings.shards
        if (found := redis.run(log.open_store(own))) != own:
            raise StoreError(
                f"{redis.name} was emptied, and a client has set it up for {found} shards; this store has {own}. "
                f"Set MEMFOLD_SHARDS={own} for every client, then empty it again"
            )
