"""What was remembered and no worker has folded yet. A reader adds it to what the scope's digest says holds."""

from collections.abc import Iterable

from msgspec.structs import replace

from memfold.engine import codec, secrets, times
from memfold.engine.events import SCOPE_SESSION, Source, fingerprint
from memfold.engine.redis.log import decode_entry
from memfold.engine.settings import Policy
from memfold.projections.facts.statements import REMEMBER, WITHDRAW
from memfold.projections.results import Published, ScopeDigest
from memfold.projections.summaries import lines
from memfold.projections.summaries.lines import Line
from memfold.projections.text.prose import one_line

_SECTIONS = {"rule": "constraints", "preference": "preferences", "decision": "decisions"}
_CHARACTERS = 400


def held_text(text: str, uncertain: bool = False) -> str:
    shown = one_line(text, _CHARACTERS)
    return f"{shown} (uncertain)" if uncertain else shown


def held_line(text: str, kind: str, pinned: bool, importance: float, time: int, zone: str) -> Line:
    """A fact as a context shows it, with no sources yet."""
    section = _SECTIONS.get(kind, "facts")
    if pinned and section not in lines.BINDING:
        section = "constraints"
    day = times.local_day(time, zone).isoformat()
    return lines.line(section, held_text(text), (), time, day, importance + pinned)


def handles(id: str, key: str | None) -> str:
    """What a later statement may name a fact by."""
    return f"{id} {fingerprint(key.strip().casefold()).hex()}" if key else id


def added(scope: ScopeDigest, entries: Iterable[tuple[bytes, bytes]], policy: Policy) -> ScopeDigest:
    """`entries` are the log times and entries of the scope's own stream, oldest first."""
    holds, ended = list(scope.holds), list(scope.ended)
    for stamp, packed in entries:
        entry, logged = decode_entry(packed), int(stamp)
        time = logged if entry.time is None else entry.time
        if entry.kind not in (REMEMBER, WITHDRAW) or time > logged + times.SKEW:
            continue
        payload = codec.expand(entry.payload)
        said = secrets.masker(policy).data(secrets.well_formed(codec.unpack(payload), payload), payload)
        if not isinstance(said, dict) or said.get("kind") == "artifact":
            continue
        own = handles(fingerprint(SCOPE_SESSION, entry.id, said["text"]).hex(), said.get("key"))
        names = {*own.split()[1:], *said.get("ends", ())}
        same_subject = [line for line in holds if not names.isdisjoint(line.origin.split())]
        if any(line.time > time or line.origin == own for line in same_subject):
            continue
        ended += [Published("holds", line, line.logged, logged) for line in same_subject]
        holds = [line for line in holds if line not in same_subject]
        if entry.kind == REMEMBER:
            line = held_line(said["text"], said["kind"], "pinned" in said, said["importance"], time, scope.timezone)
            if all(line.text != other.text for other in holds):
                holds.append(replace(line, sources=(Source(SCOPE_SESSION, ""),), origin=own, logged=logged))
    return replace(scope, holds=tuple(holds), ended=tuple(ended))
