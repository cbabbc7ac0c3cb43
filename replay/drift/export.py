"""Turns a scope's log into a fixture. It calls no model: the answers are those that the archive holds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from memfold.engine import codec, times
from memfold.engine.errors import NotFound
from memfold.engine.events import SCOPE_SESSION, TIMEZONE, Record
from memfold.engine.secrets import masked
from memfold.engine.settings import Policy
from memfold.replay.drift import expectations, fixture
from memfold.replay.drift.answers import Archived, Recorded
from memfold.replay.drift.check import baseline_of
from memfold.replay.drift.fixture import FixtureError
from memfold.replay.drift.playback import Recording, play, settled
from memfold.replay.transcripts.formats.export import exportable


class Exported(Struct, frozen=True):
    """`unanswered` counts the requests that the archive had no answer to. Their summaries are extractive."""

    events: int
    compactions: int
    answers: int
    unanswered: int
    expectations: int


def export(
    folder: Path, whole: Recording, session: str | None, find: Callable[[str], dict[str, Any] | None]
) -> Exported:
    """`whole` holds the scope's log with the engine's own events, and `find` gives the answer under a job's key."""
    if taken := [name for name in fixture.FILES if (folder / name).exists()]:
        raise FixtureError(f"{folder / taken[0]} exists; export to a new folder, or use `memfold drift --update`")
    # The engine's events in a session hold the places of erased ones, which the keys of jobs depend on.
    own = [r for r in whole.records if r.session != SCOPE_SESSION or exportable(r.kind)]
    own = [r for r in own if session in (None, r.session) or r.kind == TIMEZONE]
    if not any(exportable(record.kind) and record.kind != TIMEZONE for record in own):
        raise NotFound("there are no events to make a fixture of")
    log = msgspec.structs.replace(whole, records=own)
    reached = max(record.logged for record in whole.records) + times.SECOND
    log = msgspec.structs.replace(log, until=reached if reached < settled(log) else None)

    # A job's key depends on the unmasked events, and its request does not. So the first replay pairs the two.
    archived = Archived(find)
    if log.policy.model or log.projections:
        play(log, archived)
    masking = msgspec.structs.replace(log.policy, redact="views")
    safe = [_masked(record, masking) for record in own if exportable(record.kind)]
    fixture.write_events(folder, safe)
    fixture.write_settings(folder, log)
    log, answers = fixture.load(folder, complete=False).log, Recorded(archived.used, strict=False)
    run = play(log, answers)
    expected = expectations.propose(run, log.policy)
    fixture.write_expectations(folder, expected)
    fixture.write_results(folder, answers.used, baseline_of(log, run))
    unanswered = sum(each.failure is not None for each in answers.used)
    proposed = len(expected.keep + expected.never) + sum(len(each.keep + each.never) for each in expected.briefing)
    return Exported(len(safe), len(run.steps), len(answers.used) - unanswered, unanswered, proposed)


def _masked(record: Record, policy: Policy) -> Record:
    event = masked(record, policy)
    return msgspec.structs.replace(record, payload=codec.pack(event.data, event.meta))
