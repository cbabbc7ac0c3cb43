"""What an agent is shown when a replay ends: a context, the briefing or a query's hits, each by the production code."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from memfold.engine import codec
from memfold.engine.errors import BudgetTooSmall, NotFound
from memfold.engine.events import Scope, Source, check_name
from memfold.engine.fold.projection import Fold, Section
from memfold.engine.formats import messages
from memfold.engine.question import Question
from memfold.engine.redis.connection import Op
from memfold.engine.redis.keys import ShardKeys
from memfold.engine.times import NEVER
from memfold.engine.tokens import estimate
from memfold.projections import questions
from memfold.projections.context import briefing, digests, handover, past
from memfold.projections.context.reader import Reader
from memfold.projections.line import FINDINGS
from memfold.projections.results import FACT_KINDS, Front, Hit, Past, Query, ScopeDigest
from memfold.projections.search import opening
from memfold.projections.search.recall import Recall
from memfold.projections.summaries import holds
from memfold.projections.work_state import tasks
from memfold.projections.work_state.timeline import Snapshot

Words = Annotated[str, Meta(pattern=r"\w")]
Count = Annotated[int, Meta(ge=1)]

_NEW_SESSION = "new"
_HANDED_OVER = ("todos", "failures", FINDINGS)
_MOST_TASKS, _MOST_FINDINGS, _TASK_BUDGET = 8, 100, 4000


class Seen(Struct, frozen=True):
    """The text that one check came to, or the `error` that a caller would get."""

    place: str
    text: str = ""
    error: str = ""


class Check(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A read, with what its result must and must not say."""

    keep: tuple[Words, ...] = ()
    never: tuple[Words, ...] = ()

    def __post_init__(self) -> None:
        if not self.keep and not self.never:
            raise ValueError("it has neither `keep` nor `never`, so it would check nothing")

    @property
    def place(self) -> str:
        raise NotImplementedError

    def read(self, fold: Fold, sections: list[Section]) -> str:
        raise NotImplementedError


class ContextCheck(Check, frozen=True, kw_only=True):
    """With no `session`, it is a new one's, which may be of a `task`."""

    budget: Count = 4000
    session: str | None = None
    query: Words | None = None
    task: Words | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.session is not None:
            check_name("a session", self.session)
            if self.task:
                raise ValueError("it has both `session` and `task`; a session has the task that its log names")

    @property
    def place(self) -> str:
        whose = "a new session" if self.session is None else f"session {self.session}"
        whose += f" of task {self.task}" if self.task else ""
        asked = f' for "{self.query}"' if self.query else ""
        return f"the context of {whose} at {self.budget:,} tokens{asked}"

    def read(self, fold: Fold, sections: list[Section]) -> str:
        session = self.session or _NEW_SESSION

        def ask(question: Question[Any]) -> Op[Any]:
            yield from ()
            if isinstance(question, questions.GetPast):
                return _present(fold, sections, self.session, _known(fold, self.task))
            if isinstance(question, Query):
                return _hits(fold, question)
            if isinstance(question, questions.Reopen):
                return [opening.reopen(fold, reference) for reference in question.references]
            assert isinstance(question, questions.Payload)
            record = fold.archive.find(fold.scope_id, Source(session, question.id))
            return record and codec.squeeze(record.payload)

        reader = Reader(ShardKeys(0), Scope("default", "default"), session, fold.policy, estimate)
        reading = reader.context_as_of(ask, self.budget, self.query, "")
        try:
            while True:
                next(reading)  # Redis has no answer, so the reader asks the archive.
        except StopIteration as done:
            return "\n".join(map(_text, done.value.messages))


class BriefingCheck(Check, frozen=True, kw_only=True):
    budget: Count = 2000
    task: Words | None = None

    @property
    def place(self) -> str:
        whose = f" of task {self.task}" if self.task else ""
        return f"the briefing{whose} at {self.budget:,} tokens"

    def read(self, fold: Fold, sections: list[Section]) -> str:
        return briefing.of_scope(fold, sections, _known(fold, self.task), self.budget, estimate).text


class RecallCheck(Check, frozen=True, kw_only=True):
    query: Words
    limit: Count = 10
    kind: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in (None, *(kinds := ("event", "summary", *FACT_KINDS))):
            raise ValueError(f"{self.kind!r} is not one of {', '.join(kinds)}")

    @property
    def place(self) -> str:
        kind = f" of kind {self.kind}" if self.kind else ""
        return f'the top {self.limit:,} for "{self.query}"{kind}'

    def read(self, fold: Fold, sections: list[Section]) -> str:
        return "\n".join(hit.text for hit in _hits(fold, Query(self.query, self.limit, self.kind)))


def look(fold: Fold, sections: list[Section], checks: Sequence[Check]) -> list[Seen]:
    seen = []
    for check in checks:
        try:
            seen.append(Seen(check.place, check.read(fold, sections)))
        except (BudgetTooSmall, NotFound) as error:
            seen.append(Seen(check.place, error=str(error)))
    return seen


def of_tasks(fold: Fold, sections: list[Section]) -> list[tuple[BriefingCheck, Seen]]:
    """For each of the latest tasks, a check that its next session is told what it is told now, with that text.

    It is to keep the open to-dos, the failures and the findings, and never to say a finding that was replaced.
    """
    found, ever = [], range(-NEVER, NEVER)
    listed = [tasks.of_session(fold, line.sources[0].session) for line in holds.listed_todos(fold)]
    for task in list(dict.fromkeys([*listed, *tasks.latest(fold, ever)]))[:_MOST_TASKS]:
        card = briefing.of_scope(fold, sections, task, _TASK_BUDGET, estimate)
        noted = tasks.notes_of(fold, task, (FINDINGS, "facts"), ever, _MOST_FINDINGS)
        keep = tuple(dict.fromkeys(line.text for line in card.lines if line.section in _HANDED_OVER))
        held = {line.text for block in handover.blocks(fold, task) for line in block.lines}
        gone = [each.note.text for each in noted if not any(each.note.text in text for text in held)]
        if keep:
            check = BriefingCheck(task=task, budget=_TASK_BUDGET, keep=keep, never=tuple(dict.fromkeys(gone)))
            found.append((check, Seen(check.place, card.text)))
    return found


def _known(fold: Fold, task: str | None) -> str | None:
    """A misspelt task would pass every `never`."""
    if task and not any(fold.archive.session(fold.scope_id, id) for id in tasks.sessions_of(fold, task)):
        raise NotFound(f"there is no task {task!r}; leave `task` out for the one that is handed over")
    return task


def _hits(fold: Fold, query: Query) -> list[Hit]:
    """By words alone, since a fixture records no embeddings."""
    return Recall(fold, query, {}).hits()


def _present(fold: Fold, sections: list[Section], session: str | None, task: str | None) -> Past:
    """What a worker would now have published for the session."""
    scope = codec.thaw(digests.Digests().scope(fold, sections)[0], ScopeDigest)
    if session is None:
        front = Front(task=digests.task_at(fold, task, None, None))
        return Past(digests.with_policy(fold, Snapshot()), [], [], front, scope, (NEVER, NEVER))
    stored = fold.archive.session(fold.scope_id, session)
    if not (last := stored and fold.archive.at(fold.scope_id, session, stored.length - 1)):
        raise NotFound(f"there is no session {session!r}; leave `session` out for a new one")
    now, then = fold.now, past.after(fold, last)
    fold.now = now
    front = replace(digests.front_at(fold, session, codec.thaw(then.base, Snapshot)), task=then.front.task)
    return replace(then, front=front, scope=scope, upto=(NEVER, NEVER))


def _text(item: messages.Item) -> str:
    if isinstance(content := item.get("content"), str) and content.startswith(messages.OPEN):
        return content  # Parsing leaves out what came from memory.
    message = messages.parse(item)
    calls = [f"{call.name} {messages.flatten(call.arguments)}" for call in message.calls]
    return "\n".join(filter(None, [message.text, *calls, *(result.text for result in message.results)]))
