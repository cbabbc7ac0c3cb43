"""What the model is asked about a chunk or a period, and how its answer becomes lines and fact candidates."""

from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from memfold.engine.events import Event
from memfold.engine.fold.projection import Boundary, Fold, Work
from memfold.engine.formats import previews
from memfold.engine.formats.messages import flatten
from memfold.engine.model.request import Ask, Overflow, Rejected, Request, strict_schema
from memfold.engine.tokens import estimate
from memfold.projections.facts import table
from memfold.projections.facts.statements import Statement
from memfold.projections.settings import tuning
from memfold.projections.summaries import chunks, guard, lines, rollups, tree
from memfold.projections.summaries.guard import Claim, Ending, Shown
from memfold.projections.summaries.jobs import ChunkJob, RollupJob, Summarised
from memfold.projections.summaries.lines import Line
from memfold.projections.summaries.tree import Node, Span
from memfold.projections.text.prose import one_line

T = TypeVar("T")
R = TypeVar("R")

_REMAKE_EVERY = 6
_REMAKE_FROM = 24
_ATTEMPTS = 2
_MOST_SPLITS = 5
_MOST_FACTS = 20


class _Task(Struct, frozen=True):
    """`standing` holds the goal and constraints that were found in the chunk with no model, and `known` some facts."""

    job: ChunkJob
    standing: list[Line]
    known: list[str]


class _Fact(Struct):
    kind: Literal["fact", "preference", "rule", "decision", "artifact"]
    text: str
    event: int
    quote: str
    key: str = ""
    importance: float = 0.5
    uncertain: bool = False
    sensitive: bool = False


class _ChunkAnswer(Struct):
    chunk: list[Claim]
    session: list[Claim]
    ended: list[Ending] = []
    facts: list[_Fact] = []


class _RollupAnswer(Struct):
    lines: list[Claim]


@cache
def _built_in(name: str) -> str:
    return files("memfold.projections.summaries.prompts").joinpath(f"{name}.md").read_text(encoding="utf-8")


def _excerpt(text: str, tokens: int) -> str:
    """A marked excerpt of at least `tokens`."""
    limit = tokens * 2
    while len(short := previews.excerpt(text, limit)) < len(text) and (size := estimate(short)) < tokens:
        limit = limit * tokens // size + 10
    return short


def _shown(event: Event, day: str, chunk_tokens: int) -> Shown:
    message = event.message
    parts = [_excerpt(message.text.strip(), chunk_tokens)]
    parts += [
        f"calls {call.name}({_excerpt(flatten(call.arguments), chunks.EXCERPT_TOKENS)})" for call in message.calls
    ]
    parts += [
        ("failed: " if result.failed else "") + _excerpt(result.text, chunks.EXCERPT_TOKENS)
        for result in message.results
    ]
    # Continuation lines are indented, so that no text can pass for the next numbered event.
    text = "\n".join(filter(None, parts)).replace("\n[", "\n [")
    named = message.name and message.role != "tool"
    return Shown(f"({message.name}) {text}" if named else text, (event.source,), event.time, day, message.role)


def prepare(fold: Fold, job: ChunkJob | RollupJob) -> Work:
    if isinstance(job, RollupJob):
        pool = rollups.pool(fold, tree.load(fold, job.level, job.key) or Node(job.level, job.key))
        return Work(lambda ask: _recordable(Summarised(_condense(job, pool, ask))))
    (node,) = tree.nodes(fold, f"{tree.OF_SESSION} AND start = ?", job.session, job.start)
    assert node.span
    span, limit = node.span, tuning(fold.policy).chunk_tokens
    events = filter(chunks.belongs, fold.read(span.session, span.start, span.stop))
    shown = [each for event in events if (each := _shown(event, span.day, limit)).text]
    related = table.related(fold, " ".join(each.text for each in shown if each.role != "tool"))
    task = _Task(job, lines.binding(node.lines), [f"{fact.key}: {one_line(fact.text, 160)}" for fact in related])
    before = _before(fold, span)
    first = fold.archive.at(fold.scope_id, span.session, span.start)
    boundary = Boundary(span.session, span.start, span.stop, chunks.rule_of(fold.policy_at(first.seq if first else 0)))
    sources = [source for fact in related for source in fact.sources]
    return Work(lambda ask: _recordable(_summarise(task, before, shown, ask)), sources, boundary)


def _before(fold: Fold, span: Span) -> list[Line]:
    """The session so far. Now and then it is made from its chunks' own lines, so that errors do not pile up."""
    story = tree.story_before(fold, span.session, span.start)
    if story.answered % _REMAKE_EVERY != _REMAKE_EVERY - 1:
        return story.lines
    where = f"{tree.OF_SESSION} AND start < ? ORDER BY start DESC LIMIT {_REMAKE_FROM}"
    recent = [line for node in reversed(tree.nodes(fold, where, span.session, span.start)) for line in node.lines]
    since = min((line.time for line in recent), default=0)
    # Only the story knows which goals and constraints have ended, so those come from it.
    kept = [line for line in story.lines if line.section in lines.STANDING or line.time < since]
    fresh = [line for line in recent if line.section not in lines.STANDING]
    return lines.select(kept + fresh, 2 * tree.ceiling(fold.policy, "session"), standing=True)


def _recordable(answer: Summarised) -> dict[str, Any]:
    return msgspec.to_builtins(answer)  # type: ignore[no-any-return]


def _as_shown(found: list[Line]) -> list[Shown]:
    return [Shown(line.text, line.sources, line.time, line.day) for line in found]


def _summarise(task: _Task, before: list[Line], events: list[Shown], ask: Ask, depth: int = 0) -> Summarised:
    job = task.job
    if not events:
        return Summarised([], before)
    shown = dict(enumerate(_as_shown(before) + events, 1))
    rows = [f"Limits: chunk {job.ceilings[0] // 3} words, session {job.ceilings[1] // 3} words.", "# Session so far"]
    rows += [f"[{number}] {line.section}: {line.text}" for number, line in enumerate(before, 1)]
    rows += ["# Known facts, by key", *task.known, f"# New events, {job.day}"]
    rows += [f"[{number}] {each.role}: {each.text}" for number, each in shown.items() if each.role]
    try:
        return _converse(
            ask, job, "\n".join(rows), _ChunkAnswer, 3 * sum(job.ceilings) + 2000, partial(_judge, task, before, shown)
        )
    except Overflow:
        if depth == _MOST_SPLITS or (len(events) == 1 and len(events[0].text) < 400):
            raise
    if len(events) == 1:
        text = events[0].text
        events = [
            msgspec.structs.replace(events[0], text=part) for part in (text[: len(text) // 2], text[len(text) // 2 :])
        ]
    first = _summarise(task, before, events[: len(events) // 2], ask, depth + 1)
    second = _summarise(task, first.session, events[len(events) // 2 :], ask, depth + 1)
    both = lines.select(first.lines + second.lines, job.ceilings[0], standing=True)
    return Summarised(both, second.session, first.facts + second.facts)


def _judge(task: _Task, before: list[Line], shown: dict[int, Shown], answer: _ChunkAnswer) -> Summarised:
    job = task.job
    sources = {source for each in shown.values() if each.role for source in each.sources}
    own = [line for line in task.standing if sources.issuperset(line.sources)]
    standing = lines.binding(before) + own
    chunk = guard.with_standing(guard.checked(answer.chunk, shown, job.ceilings[0]), own, answer.ended, shown)
    session = guard.with_standing(guard.checked(answer.session, shown, job.ceilings[1]), standing, answer.ended, shown)
    found = [statement for fact in answer.facts[:_MOST_FACTS] if (statement := _statement(fact, shown.get(fact.event)))]
    chunk, session = (
        lines.select(each, limit, standing=True) for each, limit in zip((chunk, session), job.ceilings, strict=True)
    )
    return Summarised(chunk, session, found)


def _statement(fact: _Fact, event: Shown | None) -> Statement | None:
    text = one_line(fact.text, 400)
    if not event or not event.role or not text or not guard.quoted(fact.quote, event.text):
        return None
    told = event.role in ("user", "record")
    if guard.lacking(text, event.text, [event.day]) or not guard.overlap(text, event.text):
        return None
    if fact.kind in table.STANDING and (event.role != "user" or guard.overlap(text, event.text) < 0.3):
        return None
    key, importance = one_line(fact.key, 100) or None, min(max(fact.importance, 0), 1)
    origin: Literal["model", "hearsay"] = "model" if told else "hearsay"
    return Statement(
        text, fact.kind, key, importance, event.sources[0], event.time, origin, fact.uncertain, fact.sensitive
    )


def _condense(job: RollupJob, pool: list[Line], ask: Ask) -> list[Line]:
    shown = dict(enumerate(_as_shown(pool), 1))
    rows = [f"Period: {job.level} {job.key}. Limit: {job.ceiling // 3} words."]
    rows += [f"[{number}] {line.day} {line.section}: {line.text}" for number, line in enumerate(pool, 1)]

    def judge(answer: _RollupAnswer) -> list[Line]:
        standing = [
            line for line in lines.select(pool, job.ceiling) if line.section == "constraints" and line.weight >= 0.8
        ]
        return lines.select(
            guard.with_standing(guard.checked(answer.lines, shown, job.ceiling), standing, [], shown), job.ceiling
        )

    try:
        return _converse(ask, job, "\n".join(rows), _RollupAnswer, 3 * job.ceiling + 1000, judge)
    except Overflow:
        if len(pool) < 8:
            raise
    half = len(pool) // 2
    return lines.select(_condense(job, pool[:half], ask) + _condense(job, pool[half:], ask), job.ceiling)


def _converse(
    ask: Ask, job: ChunkJob | RollupJob, text: str, kind: type[T], max_tokens: int, judge: Callable[[T], R]
) -> R:
    """Ask, and after a rejection say what was wrong and ask once more."""
    feedback, ceiling = "", max(job.ceilings) if isinstance(job, ChunkJob) else job.ceiling
    most = dict.fromkeys(("chunk", "session", "lines"), ceiling // 20) | {"cites": 6}
    most |= dict.fromkeys(("text", "quote"), min(ceiling, 500)) | {"key": 60}
    most |= dict.fromkeys(("ended", "facts"), min(_MOST_FACTS, ceiling // 40))
    prompt = job.prompt or _built_in("chunk" if isinstance(job, ChunkJob) else "rollup")
    for attempt in range(1, _ATTEMPTS + 1):
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text + feedback}]
        try:
            reply = ask(Request(job.model, messages, strict_schema(kind, most), max_tokens))
            try:
                answer = msgspec.json.decode(reply.strip().removeprefix("```json").strip("`"), type=kind)
            except (ValueError, RecursionError) as error:
                raise Rejected("off schema", str(error)) from None
            return judge(answer)
        except Rejected as rejection:
            if attempt == _ATTEMPTS:
                raise
            feedback = f"\n# Your last answer was rejected: {rejection.reason}\n{rejection.detail}"
    raise AssertionError
