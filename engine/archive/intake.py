"""Which events an archive takes, and in what order. It is written once, for every kind of archive."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from memfold.engine import codec
from memfold.engine.archive.interface import Archive, Incident, KnownEvent
from memfold.engine.events import POLICY, SCOPE_SESSION, TAKEN, WORKERS_OWN, Record, Scope, Verdict, fingerprint
from memfold.engine.settings import Policy

_Names = tuple[Scope, str]


class Arrival(Struct):
    """An event for the archive. With no digest it is the worker's own, and is never a duplicate."""

    scope: Scope
    record: Record
    digest: bytes = b""


def own_event(scope: Scope, kind: str, data: object, now: int) -> Arrival:
    return Arrival(scope, Record("", kind, codec.pack(data), now, now, SCOPE_SESSION))


def tombstone(scope: Scope, session: str, id_hash: bytes, digest: bytes = b"") -> bytes:
    """Stands for an erased event, or with no digest for its id, without holding its names or its words."""
    return fingerprint(scope.tenant, scope.name, session, id_hash + digest)


def judge(archive: Archive, scope: Scope, session: str, ids: list[tuple[str, bytes]]) -> list[Verdict]:
    """For each id and digest, whether the archive would take it."""
    return _judge_all(archive, {(scope, session): ids})[scope, session]


def _judge_all(archive: Archive, spans: Mapping[_Names, list[tuple[str, bytes]]]) -> dict[_Names, list[Verdict]]:
    hashed = {names: [(fingerprint(id), digest) for id, digest in ids] for names, ids in spans.items()}
    places = {(scope, session): (archive.scope_id(scope), session) for scope, session in spans}
    known = archive.known_among({place: dict(hashed[names]) for names, place in places.items()})
    tombstones: set[bytes] = set()
    if archive.has_tombstones():
        tombstones = archive.tombstones_among(
            [tombstone(*names, hash, d) for names in spans for hash, digest in hashed[names] for d in (digest, b"")]
        )
    return {names: _verdicts(*names, hashed[names], known[places[names]], tombstones) for names in spans}


def _verdicts(
    scope: Scope, session: str, hashed: list[tuple[bytes, bytes]], archived: list[KnownEvent], tombstones: set[bytes]
) -> list[Verdict]:
    known = {each.hash: each.digest for each in archived}
    verdicts: list[Verdict] = []
    for hash, digest in hashed:
        if hash in known:
            verdicts.append("duplicate" if known[hash] == digest else "conflict")
            continue
        if tombstones and tombstone(scope, session, hash, digest) in tombstones:
            verdicts.append("erased")
        elif tombstones and tombstone(scope, session, hash) in tombstones:
            verdicts.append("reused")
        else:
            verdicts.append("new")
        known[hash] = digest
    return verdicts


def ingest(archive: Archive, arrivals: list[Arrival], policy: Policy) -> set[tuple[Scope, str]]:
    """Archive events in the order given. Returns the sessions of which some were not taken.

    Where `policy` is not the one that a scope last had, it is logged first.
    """
    with archive.writing():
        refused = _refused(archive, arrivals)
        scope_ids: dict[Scope, int] = {}
        taken: dict[tuple[int, str], list[Arrival]] = defaultdict(list)
        for arrival in arrivals:
            if id(arrival) in refused:
                continue
            announced: list[Arrival] = []
            if arrival.scope not in scope_ids:
                scope_id = scope_ids[arrival.scope] = archive.scope_id(arrival.scope, create=True)
                stored = archive.scope(scope_id)
                if not stored.length or stored.checked > arrival.record.logged:
                    archive.update_scope(scope_id, checked=arrival.record.logged)
                if stored.policy != policy.frozen:
                    archive.update_scope(scope_id, policy=policy.frozen)
                    announced.append(own_event(arrival.scope, POLICY, policy.flat(), arrival.record.logged))
            for each in (*announced, arrival):
                archive.head += 1
                each.record.seq = archive.head
                each.record.id = each.record.id or f"{WORKERS_OWN}{archive.head}"
                taken[scope_ids[each.scope], each.record.session].append(each)
        for (scope_id, session), span in taken.items():
            archive.add(scope_id, session, [a.record for a in span], [a.digest for a in span])
    return {(arrival.scope, arrival.record.session) for arrival in refused.values()}


def _refused(archive: Archive, arrivals: list[Arrival]) -> dict[int, Arrival]:
    """By the identity of each arrival."""
    spans = defaultdict(list)
    for arrival in arrivals:
        if arrival.digest:
            spans[arrival.scope, arrival.record.session].append(arrival)
    refused = {}
    verdicts = _judge_all(archive, {names: [(a.record.id, a.digest) for a in span] for names, span in spans.items()})
    for (scope, session), span in spans.items():
        for arrival, verdict in zip(span, verdicts[scope, session], strict=True):
            if verdict not in TAKEN:
                refused[id(arrival)] = arrival
            if verdict == "conflict":
                record = arrival.record
                archive.report(Incident(record.logged, verdict, archive.scope_id(scope), session, record.id))
    return refused
