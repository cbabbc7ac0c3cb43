"""What the model is asked about a chunk or a period, and how its answer becomes lines and statements."""

from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from memfold.engine.events import Event
from memfold.engine.fold.projection import Boundary, Fold, Work
from memfold.engine.model.request import Ask, Overflow, Rejected, Request, strict_schema
from memfold.projections.facts import table
from memfold.projections.line import Line
from memfold.projections.reading.event import is_scripted
from memfold.projections.settings import tuning
from memfold.projections.summaries import batches, chunks, guard, lines, numbered, rollups, status, tree
from memfold.projections.summaries.guard import Claim
from memfold.projections.summaries.jobs import BatchJob, ChunkJob, RollupJob, Summarised
from memfold.projections.summaries.model_statements import MOST_FACTS, Ending, Fact, ModelStatements
from memfold.projections.summaries.numbered import Numbered
from memfold.projections.summaries.tree import Node, Span
from memfold.projections.work_state import projection as work_state

T = TypeVar("T")
R = TypeVar("R")

_REMAKE_EVERY = 6
_REMAKE_FROM = 24
_ATTEMPTS = 2
_MOST_REPLACED = 40
_MOST_SPLITS = 5
_QUESTIONS_A_CALL = 20


class _Task(Struct, frozen=True):
    """`background` is what holds and what is open in the scope. `candidates` were found in the chunk with no model."""

    job: ChunkJob
    background: list[Numbered]
    candidates: list[Numbered]


class _FirstAnswer(Struct, kw_only=True):
    """With no session so far, the chunk's lines are the session's too."""

    chunk: list[Claim]
    ended: list[Ending] = []
    rejected: list[int] = []
    facts: list[Fact] = []


class _LaterAnswer(_FirstAnswer, kw_only=True):
    session: list[Claim]


class _RollupAnswer(Struct):
    lines: list[Claim]


@cache
def _built_in(name: str) -> str:
    return files("memfold.projections.summaries.prompts").joinpath(f"{name}.md").read_text(encoding="utf-8")


def prepare(fold: Fold, job: ChunkJob | RollupJob | BatchJob) -> Work:
    if isinstance(job, BatchJob):
        return Work(partial(_compare, fold.policy.model or "", batches.questions(fold, job.batch)))
    return _prepare_chunk(fold, job) if isinstance(job, ChunkJob) else _prepare_period(fold, job)


def _compare(model: str, questions: list[batches.Question], ask: Ask) -> dict[str, Any]:
    answer, schema = Summarised([]), strict_schema(batches.Answer, {"same": _QUESTIONS_A_CALL, "repeats": 6})
    for start in range(0, len(questions), _QUESTIONS_A_CALL):
        asked = questions[start : start + _QUESTIONS_A_CALL]
        request = _request(model, _built_in("batch"), "\n".join(batches.rows(asked)), schema, 1000)
        answer.repeats |= _converse(ask, request, batches.Answer, partial(batches.verdicts, asked))
    return _recordable(answer)


def _prepare_period(fold: Fold, job: RollupJob) -> Work:
    pool = rollups.pool(fold, tree.load(fold, job.level, job.key) or Node(job.level, job.key))
    fold.now = max([fold.clock, *(line.logged for line in pool)])
    pool = status.unforgotten(fold, pool)
    holding = status.holding(fold, pool)
    # A day or a week is history, and keeps what has ended since. The project is the present.
    ended = []
    if job.level == "project":
        mixed = [line for line in pool if line not in holding and status.says_more(fold, line)]
        pool = sorted(holding + mixed, key=lambda line: line.time)
        ended = numbered.ended(fold, rollups.ended(fold, upto=table.present(fold)))
    rules = [line for line in lines.binding(lines.select(holding, job.ceiling)) if line.section == "constraints"]
    return Work(lambda ask: _recordable(Summarised(_condense(job, pool, rules, ended, ask))))


def _prepare_chunk(fold: Fold, job: ChunkJob) -> Work:
    (node,) = tree.nodes(fold, f"{tree.OF_SESSION} AND start = ?", job.session, job.start)
    assert node.span
    fold.now = max(fold.clock, node.logged)  # What holds is shown as of the log, so that a replay shows the same.
    span, limit = node.span, tuning(fold.policy).chunk_tokens
    events = list(filter(chunks.belongs, fold.read(span.session, span.start, span.stop)))
    new = numbered.of_events(fold, events, span, limit)
    replaced = _replaced(fold, span)
    by_position = {event.source: event.position for event in events + replaced}
    new += numbered.of_events(fold, replaced, span, chunks.EXCERPT_TOKENS)
    new.sort(key=lambda each: by_position[each.sources[0]])
    if work_state.progress_of(fold, span.session).timeline.parent:  # Its "user" is an agent, whose words bind nobody.
        new = [msgspec.structs.replace(each, role="parent agent") if each.role == "user" else each for each in new]
    scripted = {(event.source,) for event in events if is_scripted(event)}
    new = [msgspec.structs.replace(each, role="script") if each.sources in scripted else each for each in new]
    before = status.holding(fold, _before(fold, span))
    own, carried = {event.source for event in events}, {line.text for line in before}
    project = tree.load(fold, "project", "project") or Node("project", "project")
    todos = [
        line
        for line in project.lines
        if line.section == "todos" and line.time <= span.last_time and own.isdisjoint(line.sources)
        if line.text not in carried
    ]
    about = " ".join(each.text for each in new if each.role != "tool")
    background = numbered.known(fold, events, about) + numbered.todos(status.holding(fold, todos))
    task = _Task(job, background, numbered.candidates(fold, span, status.unforgotten(fold, lines.binding(node.lines))))
    first = fold.archive.at(fold.scope_id, span.session, span.start)
    boundary = Boundary(span.session, span.start, span.stop, chunks.rule_of(fold.policy_at(first.seq if first else 0)))
    sources = list(dict.fromkeys(source for each in background for source in each.sources))
    sources += [event.source for event in replaced]
    return Work(lambda ask: _recordable(_summarise(task, before, new, ask)), sources, boundary)


def _replaced(fold: Fold, span: Span) -> list[Event]:
    """The system messages that went out of force since the chunk before. No context has them any more."""
    earlier = tree.nodes(fold, f"{tree.OF_SESSION} AND start < ? ORDER BY start DESC LIMIT 1", span.session, span.start)
    start = earlier[0].span.stop if earlier and earlier[0].span else 0
    return work_state.replaced_between(fold, span.session, start, span.stop)[-_MOST_REPLACED:]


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


def summarise_alone(job: ChunkJob, events: list[Numbered], ask: Ask) -> Summarised:
    """As the first chunk of a scope that holds nothing yet."""
    return _summarise(_Task(job, [], []), [], events, ask)


def _summarise(task: _Task, before: list[Line], events: list[Numbered], ask: Ask, depth: int = 0) -> Summarised:
    job = task.job
    if not events:
        return Summarised([], before)
    sources = {each.sources[0] for each in events}
    candidates = [each for each in task.candidates if sources.issuperset(each.sources)]
    by_number = dict(enumerate([*map(numbered.of_line, before), *events, *task.background, *candidates], 1))
    limits = f"Limits: chunk {job.ceilings[0] // 3} words, session {job.ceilings[1] // 3} words."
    text, kind = "\n".join([limits, *numbered.rows(by_number, job.day)]), _LaterAnswer if before else _FirstAnswer
    try:
        request = _for_summary(job, text, kind, 3 * sum(job.ceilings) + 2000)
        return _converse(ask, request, kind, partial(_judge, job, before, by_number))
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
    return Summarised(both, second.session, first.facts + second.facts, first.repeats | second.repeats)


def _judge(job: ChunkJob, before: list[Line], by_number: dict[int, Numbered], answer: _FirstAnswer) -> Summarised:
    findings = ModelStatements(by_number, answer.facts, answer.ended, answer.rejected)
    own = [each.line for each in by_number.values() if each.part == "candidate" and each.line]
    if any(claim.section == "goal" for claim in answer.chunk):  # It has read the requests, and says what they come to.
        own = [line for line in own if line.section != "goal"]

    def guarded(claims: list[Claim], standing: list[Line], ceiling: int) -> list[Line]:
        written = findings.unended(guard.checked(claims, by_number, ceiling))
        return lines.select(guard.with_standing(written, findings.holding(standing)), ceiling, standing=True)

    chunk = guarded(answer.chunk, own, job.ceilings[0])
    if isinstance(answer, _LaterAnswer):
        session = guarded(answer.session, lines.binding(before) + own, job.ceilings[1])
    else:
        session = lines.select(chunk, job.ceilings[1], standing=True)
    return Summarised(chunk, session, findings.statements, findings.repeats)


def _condense(job: RollupJob, pool: list[Line], rules: list[Line], ended: list[str], ask: Ask) -> list[Line]:
    """An answer must not lose those of the `rules` that are in the pool."""
    if not pool:
        return []
    by_number = dict(enumerate(map(numbered.of_line, pool), 1))
    rows = [f"Period: {job.level} {job.key}. Limit: {job.ceiling // 3} words."]
    rows += [f"[{number}] {line.day} {line.section}: {line.text}" for number, line in enumerate(pool, 1)]
    rows += ended

    def judge(answer: _RollupAnswer) -> list[Line]:
        found = guard.checked(answer.lines, by_number, job.ceiling)
        return lines.select(guard.with_standing(found, [line for line in rules if line in pool]), job.ceiling)

    try:
        return _converse(
            ask, _for_summary(job, "\n".join(rows), _RollupAnswer, 3 * job.ceiling + 1000), _RollupAnswer, judge
        )
    except Overflow:
        if len(pool) < 8:
            raise
    half = len(pool) // 2
    halves = [_condense(job, part, rules, ended, ask) for part in (pool[:half], pool[half:])]
    return lines.select(halves[0] + halves[1], job.ceiling)


def _request(model: str, prompt: str, text: str, schema: dict[str, Any], max_tokens: int) -> Request:
    return Request(
        model, [{"role": "system", "content": prompt}, {"role": "user", "content": text}], schema, max_tokens
    )


def _for_summary(job: ChunkJob | RollupJob, text: str, kind: type, max_tokens: int) -> Request:
    ceiling = max(job.ceilings) if isinstance(job, ChunkJob) else job.ceiling
    most = dict.fromkeys(("chunk", "session", "lines"), ceiling // 20) | {"cites": 6, "replaces": 6, "repeats": 6}
    most |= dict.fromkeys(("text", "quote"), min(ceiling, 500)) | {"key": 60}
    most |= dict.fromkeys(("ended", "rejected", "facts"), min(MOST_FACTS, ceiling // 20))
    prompt = job.prompt or _built_in("chunk" if isinstance(job, ChunkJob) else "rollup")
    return _request(job.model, prompt, text, strict_schema(kind, most), max_tokens)


def _converse(ask: Ask, request: Request, kind: type[T], judge: Callable[[T], R]) -> R:
    """Ask, and after a rejection say what was wrong and ask once more."""
    (prompt, question), feedback, schema_missed = request.messages, "", False
    for attempt in range(1, _ATTEMPTS + 1):
        messages = [prompt, question | {"content": question["content"] + feedback}]
        try:
            reply = ask(msgspec.structs.replace(request, messages=messages, schema_missed=schema_missed))
            try:
                answer = msgspec.json.decode(reply.strip().removeprefix("```json").strip("`"), type=kind)
            except (ValueError, RecursionError) as error:
                schema_missed = True
                raise Rejected("off schema", str(error)) from None
            return judge(answer)
        except Rejected as rejection:
            if attempt == _ATTEMPTS:
                raise
            feedback = f"\n# Your last answer was rejected: {rejection.reason}\n{rejection.detail}"
    raise AssertionError
