"""What was remembered and no worker has folded yet. A reader adds it to what the scope's digest says holds."""

from collections.abc import Iterable

from msgspec.structs import replace

from memfold.engine import codec, secrets, times
from memfold.engine.events import SCOPE_SESSION, Source
from memfold.engine.redis.log import decode_entry
from memfold.engine.settings import Policy
from memfold.projections.reading.statement import REMEMBER, WITHDRAW, statement_id
from memfold.projections.results import Published, ScopeDigest
from memfold.projections.summaries.fact_lines import handles, held_line


def added(scope: ScopeDigest, entries: Iterable[tuple[bytes, bytes]], policy: Policy) -> ScopeDigest:
    """`entries` are the log times and entries of the scope's own stream, oldest first."""
    holds, ended, ids = list(scope.holds), list(scope.ended), list(scope.ended_ids)
    for stamp, packed in entries:
        entry, logged = decode_entry(packed), int(stamp)
        time = logged if entry.time is None else entry.time
        if entry.kind not in (REMEMBER, WITHDRAW) or time > logged + times.SKEW:
            continue
        payload = codec.expand(entry.payload)
        said = secrets.masker(policy).data(codec.readable(payload)[0], payload)
        if not isinstance(said, dict) or said.get("kind") == "artifact":
            continue
        own = handles(statement_id(Source(SCOPE_SESSION, entry.id), said["text"]), said.get("key"))
        names = {*own.split()[1:], *said.get("ends", ())}
        same_subject = [line for line in holds if not names.isdisjoint(line.origin.split())]
        if any(line.time > time or line.origin.startswith(own) for line in same_subject):
            continue
        ended += [Published("holds", line, line.logged, logged) for line in same_subject]
        others = [line.origin.split()[0] for line in same_subject if line.text != said["text"]]
        ids += [(id, logged) for id in (*others, *said.get("ends", ()))] if others else []
        holds = [line for line in holds if line not in same_subject]
        if entry.kind == REMEMBER:
            text, kind, importance = said["text"], said["kind"], said["importance"]
            line = held_line(text, kind, importance, time, scope.timezone, pinned="pinned" in said, sure=True)
            if all(line.text != other.text for other in holds):
                holds.append(replace(line, sources=(Source(SCOPE_SESSION, ""),), origin=own, logged=logged))
    return replace(scope, holds=tuple(holds), ended=tuple(ended), ended_ids=tuple(ids))
