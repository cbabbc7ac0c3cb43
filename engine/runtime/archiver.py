"""The archive's consumer: it takes a shard's feed into the archive, and tells the views."""

import time
from typing import Any

from memfold.engine import faults, parking
from memfold.engine.archive.intake import Arrival
from memfold.engine.events import Scope
from memfold.engine.fold.shard import Shard
from memfold.engine.redis import feed
from memfold.engine.redis.publisher import Settling
from memfold.engine.runtime.owned import ARCHIVE_GROUP, BLOCK, QUIET, OwnedShard

_POINTERS = 1000
_GATHER = 0.25
"""In seconds. A small batch costs nearly as much as a larger, so the next is left to grow, unless it is wanted."""
_ENOUGH = 100
"""After a batch of so many events, the next is not waited for."""
_CROWDED = 0.025
"""In seconds: how often it looks whether the views have made room."""
_MOST_UNSETTLED = 20_000
"""Archived events stay in Redis until they are folded. Past this many, new ones wait, and count as backlog."""


class Archiver:
    def __init__(self, owned: OwnedShard) -> None:
        self._owned, self._stopping = owned, owned.stopping
        self._drained = 0.0
        self._tidied = -1

    def step(self) -> None:
        owned = self._owned
        owned.wanted.clear()
        if not (pointers := owned.unarchived(count=_POINTERS)):
            owned.publisher.in_step = True
            idle = QUIET if self._untidy() else BLOCK
            owned.redis.run(feed.receive(owned.keys.feed, ARCHIVE_GROUP, owned.blocking(idle)))
        elif owned.publisher.unsettled > _MOST_UNSETTLED:
            self._stopping.wait(_CROWDED)
        else:
            owned.note_backlogs(pointers[0])
            with owned.publisher.lock:
                if self._stopping.is_set():
                    return
                small = self._drain(pointers) < _ENOUGH
            self._drained = time.monotonic()
            owned.notify()
            owned.announce()
            if small and not owned.unarchived(pointers[-1][0]):  # Else they were few because they were large.
                owned.wanted.wait(_GATHER)

    def _untidy(self) -> bool:
        """Tidy the shard if it is idle. Returns whether that is still to do."""
        shard = self._owned.shard
        if not shard or self._tidied == shard.archive.head:
            return False
        if time.monotonic() - self._drained < QUIET or shard.main.lag or self._stopping.is_set():
            return True
        self._tidied = shard.archive.head
        shard.archive.set_note("acknowledged", self._owned.acknowledged)
        shard.tidy()
        return False

    def _drain(self, pointers: list[Any]) -> int:
        """Archive and acknowledge the first of `pointers`, and count their events. A crash has it done again."""
        owned, shard = self._owned, self._owned.open()
        delivery = owned.redis.run(feed.fetch(owned.keys, pointers))
        owned.publisher.in_step = False
        refused: set[tuple[Scope, str]] = set()
        for batch in delivery.batches():
            refused |= self._ingest(shard, batch)
        if delivery.unreadable:
            owned.report("gap", f"{delivery.unreadable} appends are lost: their pointers in Redis were unreadable")
        for span in delivery.spans:
            if not span.whole and span.lost:
                owned.report(
                    "gap", f"{span.lost} events are lost: they were missing or unreadable in Redis", span.names
                )
        with shard.archive.writing():  # So that the head is one that has been committed.
            head = shard.archive.head
        try:
            heads = (owned.acknowledged, head)
            owned.lease.fenced(feed.acknowledge(owned.keys, owned.lease.token, ARCHIVE_GROUP, delivery, heads))
            owned.acknowledged, owned.publisher.in_step = head, True
        finally:  # It may have landed although it raised, and then the pointers are gone.
            self._expect(shard, delivery.spans, refused)
        return sum(len(span.found) for span in delivery.spans)

    def _expect(self, shard: Shard, spans: list[feed.Span], refused: set[tuple[Scope, str]]) -> None:
        scopes = {scope: shard.archive.scope_id(scope) for scope in {span.names[0] for span in spans if span.names}}
        heads = {scope: shard.archive.scope(scope_id).head for scope, scope_id in scopes.items()}
        for span in spans:
            if not span.names:
                continue
            (scope, session), restore = span.names, span.names in refused or not span.whole
            if not scopes[scope]:  # All that it sent was erased before.
                self._owned.publisher.drop_session(scope, session)
                continue
            since = span.opening.position if span.opening and not restore else 0
            first = span.opening.seq if span.opening and not restore else heads[scope]
            settling = Settling(first, heads[scope], len(span.found), since, restore)
            self._owned.publisher.expect(scopes[scope], session, settling)

    def _ingest(self, shard: Shard, batch: list[Arrival]) -> set[tuple[Scope, str]]:
        """Returns the sessions of which some events were not archived as Redis has them."""
        try:
            return shard.ingest(batch)
        except Exception as error:
            if faults.of_surroundings(error):
                raise
            if len(batch) > 1:  # Halve it until the event is found.
                half = len(batch) // 2
                return self._ingest(shard, batch[:half]) | self._ingest(shard, batch[half:])
            (arrival,) = batch
            # If this fails too, the fault is not the event's, and it stays in Redis.
            shard.ingest([Arrival(arrival.scope, record := parking.wrapped(arrival.record), arrival.digest)])
            what = f"event {record.position} is archived as {parking.PARKED}"
            self._owned.park(error, what, arrival.scope, record.session)
            return {(arrival.scope, record.session)}
