"""What a fixture must keep and must not say: proposing it from a run, checking it, and tracing it step by step."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from memfold.engine.settings import Policy
from memfold.projections.summaries import tree
from memfold.projections.text.prose import sentences
from memfold.replay.drift.baseline import FACTS, LEVELS, SUPERSEDED, BaselineLine, Place, Snapshot, level_of
from memfold.replay.drift.comparison import NOWHERE, Retention, Trace
from memfold.replay.drift.context_checks import BriefingCheck, Check, Seen
from memfold.replay.drift.detector import Finding, holds
from memfold.replay.drift.fixture import Expectation, Expectations
from memfold.replay.drift.playback import Compaction, Run

_KEPT = ("constraints", "rule", "preferences", "preference", "decisions", "decision", "goal", "todos", "failures")
_MOST_PROPOSED = 40
_SAID_AGAIN = 0.9
_LONGEST_LINE = 500
"""In characters. A longer text has a few words of almost anything, so it is read a sentence at a time."""


def _named(places: Mapping[str, Place], where: str) -> dict[str, Place]:
    return {name: place for name, place in places.items() if where in (name, level_of(name))}


def _lines(places: Mapping[str, Place], where: str) -> list[BaselineLine]:
    return [line for place in _named(places, where).values() for line in place.lines]


def propose(run: Run, policy: Policy) -> Expectations:
    """Keep the standing lines, the facts and what tasks hand over. Never bring back what was replaced."""
    final = run.final
    superseded, current = _lines(final.places, SUPERSEDED), _lines(final.places, FACTS)
    found: dict[str, list[str]] = {}
    standing = [(line, n) for n in ("project", "session") for line in _lines(final.places, n) if line.kind in _KEPT]
    ranked = standing + [(line, FACTS) for line in current]
    for line, name in sorted(ranked, key=lambda pair: (*_KEPT, pair[0].kind).index(pair[0].kind)):
        if holds(line, [line]) and not holds(BaselineLine("", line.text), superseded, _SAID_AGAIN):
            found.setdefault(line.text, []).append(name)
    keep = [
        Expectation(text, tuple(dict.fromkeys(names))) for text, names in found.items() if any(map(str.isalnum, text))
    ]
    ended = dict.fromkeys(s.text for s in superseded if not holds(BaselineLine("", s.text), current, _SAID_AGAIN))
    never = [Expectation(text, (FACTS,)) for text in ended if any(map(str.isalnum, text))]
    ceilings = {level: tree.ceiling(policy, level) for level in LEVELS}
    briefings = [met for check, seen in run.tasks if (met := _as_far_as_met(check, seen))]
    return Expectations(keep[:_MOST_PROPOSED], never[:_MOST_PROPOSED], ceilings, briefing=briefings)


def _as_far_as_met(check: BriefingCheck, seen: Seen) -> BriefingCheck | None:
    """Less the texts on which it would fail at once, such as a replaced finding that its successor repeats."""

    def met(verb: str, texts: tuple[str, ...]) -> tuple[str, ...]:
        worded = (text for text in texts[-_MOST_PROPOSED:] if any(map(str.isalnum, text)))
        return tuple(text for text in worded if not any(check_seen(Check(**{verb: (text,)}), seen)))

    keep, never = met("keep", check.keep), met("never", check.never)
    return replace(check, keep=keep, never=never) if keep or never else None


def _wanted(text: str, where: str, baseline: Snapshot) -> BaselineLine:
    """The baseline's line that says it lends its sources, by which a free rewording is recognised."""
    plain = BaselineLine("", text)
    saying = [line for line in _lines(baseline.places, where) if holds(plain, [line], _SAID_AGAIN)]
    line = min(saying, key=lambda line: abs(len(line.text) - len(text)), default=plain)
    return BaselineLine(line.kind, text, line.sources)


def trace(wanted: BaselineLine, where: str, run: Run) -> Trace:
    held: list[bool | None] = []
    holding: dict[str, bool] = {}
    met = False
    for step in run.steps:
        holding |= {name: holds(wanted, place.lines) for name, place in _named(step.changed, where).items()}
        met = met or any(holds(wanted, place.lines) for place in step.changed.values())
        held.append(any(holding.values()) if met else None)
    return Trace(wanted.text, where, held)


def vanished(traced: Trace, run: Run) -> str:
    """Names the step after which a place no longer held something."""
    if True in traced.held:
        index = len(traced.held) - traced.held[::-1].index(True)
        return f"vanished at step {index + 1}, {run.steps[index].label}" if index < len(run.steps) else ""
    if False in traced.held:
        index = traced.held.index(False)
        return f"left out since step {index + 1}, {run.steps[index].label}"
    return "no summary ever had it"


def check(expected: Expectations, baseline: Snapshot, run: Run) -> tuple[list[Finding], Retention]:
    traces = [trace(_wanted(each.text, at, baseline), at, run) for each in expected.keep for at in each.places]
    findings = [Finding("not kept", t.place, t.text, step=vanished(t, run)) for t in traces if not t.held[-1]]
    due = [[t.held[index] for t in traces if t.held[index] is not None] for index in range(len(run.steps))]
    shares = [round(held.count(True) / len(held), 3) if held else None for held in due]
    findings += _excesses(expected, run.final.places)
    named = {at for each in expected.never for at in each.places if at != level_of(at)}
    for place in sorted(named - baseline.places.keys() - run.final.places.keys()):
        findings.append(Finding("forbidden", place, detail="there is no such summary, so this would check nothing"))
    return findings, Retention([step.label for step in run.steps], shares, traces)


def unmet_by(baseline: Snapshot, expected: Expectations) -> list[Finding]:
    return check(expected, baseline, Run(baseline, [Compaction("the baseline", baseline.places)]))[0]


def check_seen(check: Check, seen: Seen) -> Iterator[Finding]:
    if seen.error:
        yield Finding("unreadable", seen.place, detail=seen.error)
        return
    rows = [row.removeprefix("- ") for row in seen.text.splitlines()]
    lines = [BaselineLine("", part) for row in rows for part in (sentences(row) if len(row) > _LONGEST_LINE else [row])]
    for text in check.keep:
        if not holds(BaselineLine("", text), lines) and not _quoted_across(text, rows, lines):
            yield Finding("not kept", seen.place, text)
    for text in check.never:
        said = [line.text for line in lines if holds(BaselineLine("", text), [line], _SAID_AGAIN)]
        if not said and _quoted_across(text, rows, lines):
            said = [text]
        for line in said:
            yield Finding("forbidden", seen.place, after=line, detail=f"must not say: {text}")


def _quoted_across(text: str, rows: list[str], lines: list[BaselineLine]) -> bool:
    """Whether it stands word for word, but in no one line or sentence."""
    return " ".join(text.split()) in " ".join(" ".join(rows).split()) and not any(text in line.text for line in lines)


def _excesses(expected: Expectations, places: Mapping[str, Place]) -> Iterator[Finding]:
    for each in expected.never:
        for name in (name for where in each.places for name in _named(places, where)):
            for line in places.get(name, NOWHERE).lines:
                if holds(BaselineLine("", each.text), [line], _SAID_AGAIN):
                    yield Finding("forbidden", name, after=line.text, detail=f"must not say: {each.text}")
    for level, most in expected.ceilings.items():
        for name, place in _named(places, level).items():
            if place.tokens > most:
                yield Finding("over ceiling", name, detail=f"{place.tokens:,} tokens, and at most {most:,} are allowed")
