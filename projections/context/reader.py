"""Reading a session's context from Redis, with help from the worker only for what Redis does not hold."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from memfold.engine import codec
from memfold.engine.errors import RedisUnavailable, Unavailable
from memfold.engine.events import SCOPE_SESSION, SHOWN, Scope, fingerprint
from memfold.engine.redis import keys
from memfold.engine.redis.changes import Cursor, HotSession
from memfold.engine.redis.connection import Op
from memfold.engine.redis.log import Batch, Draft, encode
from memfold.engine.settings import Policy
from memfold.engine.times import NEVER
from memfold.engine.tokens import Counter
from memfold.projections import questions
from memfold.projections.context import sharing, unfolded
from memfold.projections.context.assembly import Assembly, Context, Known, Recalled, Replay
from memfold.projections.context.sharing import Asker
from memfold.projections.context.shown import MOST_RECORDS, Shown
from memfold.projections.context.turns import OutOfReach
from memfold.projections.context.window import Window
from memfold.projections.results import Block, Front, Hit, Past, Query, ScopeDigest
from memfold.projections.work_state.timeline import BlockStart, Snapshot

RECALLED = 60
USUAL_BUDGET = 4000
_FIRST_REACH = 1.0
"""How many budgets' worth of events a new reader fetches, before the newest base. Too few cost a second read."""
_FURTHER = 4
_MOST_ADVISED = 4
_MOST_OPENED = 1000
_NO_SESSION = "\0"
"""Another scope is read as a session that has no events would read it."""


class Other(msgspec.Struct):
    """Another scope of the tenant to read from."""

    shard: keys.ShardKeys
    scope: Scope
    ask: Asker


class Written(msgspec.Struct, frozen=True):
    """One of this process's own writes, with its `number` among them and its time."""

    number: int
    at: int
    scope: Scope
    batch: Batch


def _hash(query: str) -> str:
    return fingerprint(query, size=4).hex()


class Reader:
    """One session's. It keeps what it has read, and only one caller may use it at a time."""

    def __init__(self, shard: keys.ShardKeys, scope: Scope, session: str, policy: Policy, count: Counter) -> None:
        self.shard, self._session, self._policy, self._count = shard.number, session, policy, count
        self._hot, self._cursor = HotSession(shard, scope, session), Cursor()
        self._form: str | None = None
        self._window = Window(session, Snapshot(), policy, count)
        self._scope = ScopeDigest()
        self._lacks: list[str] = []
        self._front: Front | None = None
        self._task: tuple[questions.TaskState, int, tuple[Block, ...] | None] | None = None
        """What was last asked about the session's task, after how many erasures, and the answer."""
        self._opened: dict[str, Hit | None] = {}
        self._others: dict[str, tuple[Reader, Asker]] = {}
        self._shared: dict[str, ScopeDigest] = {}
        self._budget = 0
        """That of the last context, for which the window reaches back far enough."""
        self.has_written = 0
        """It has this process's own writes up to the one with this number."""

    @property
    def history_tokens(self) -> int:
        """About what the whole session would cost."""
        return self._window.timeline.end.offset

    @property
    def membership(self) -> tuple[str | None, str | None]:
        """The session's task and parent, as its log has them."""
        return self._window.timeline.task, self._window.timeline.parent

    def draws_on(self, scope: str) -> bool:
        return scope in self._shared

    def use_form(self, form: str | None) -> None:
        """Turns are priced in the form that they are sent in, so for another form the stream is read anew."""
        if form != self._form:
            self._form, self._cursor.last_id = form, b""

    def share(self, others: Sequence[Other]) -> Op[bool]:
        """Read the scopes that the next context also draws on. False if one is left out for want of a worker."""
        before, read = self._others, {}
        for other in others:
            name = other.scope.name
            reader = (
                before[name][0]
                if name in before
                else Reader(other.shard, other.scope, _NO_SESSION, self._policy, self._count)
            )
            try:
                yield from reader._refresh(other.ask, 1)
            except RedisUnavailable:
                raise
            except Unavailable:
                continue
            read[name] = (reader, other.ask)
        self._others = read
        self._keep_shared()
        return sum(not reader._lacks for reader, _ in read.values()) == len(others)

    def _keep_shared(self) -> None:
        shared = {name: reader._scope for name, (reader, _) in self._others.items()}
        if shared != self._shared:  # Something may have been erased there.
            self._opened = {each: hit for each, hit in self._opened.items() if not each.startswith(sharing.MARK)}
            self._window.notes.clear()
        self._shared = shared

    def context(
        self,
        ask: Asker,
        budget: int,
        query: str | None,
        recall: bool = False,
        peek: bool = False,
        task: str | None = None,
    ) -> Op[tuple[Context, Draft | None]]:
        """With the event to log if the context is sent to a model. `recall` finds a query in the user's turn.

        After a failed call, it looks for what worked when that happened before.

        `task` stands in for that which the log names.
        """
        reach, missing = max(int(budget * _FIRST_REACH), 1), list[str]()
        recalled: Recalled | None = None
        while True:
            try:
                lag = yield from self._refresh(ask, reach)
                self._window.check_reach()
                if recall and query is None:
                    query = self._window.question()
                if query is not None and not (recalled or missing or self._window.has_recalled(_hash(query))):
                    try:
                        recalled = yield from self._recall(
                            ask, Query(query, RECALLED, publish=True, peek=peek, passages=True, now=self._window.now)
                        )
                        continue  # The worker has published what it was still folding.
                    except Unavailable:  # A context is still useful with no worker.
                        missing.append("recall")
                if recall and query is None and not (recalled or missing):
                    try:
                        recalled = yield from self._advice(ask)
                    except Unavailable:
                        missing.append("recall")
                if not (yield from self._reopen(self._window, None if missing else ask, budget)):
                    missing = ["recall"]
                if not missing and (yield from self._ask_task(ask, task)):
                    continue  # Here too, the worker has published.
                if not self._show_task(task):
                    missing = [*missing, "task"]
                yield from self._fill(self._window, ask, budget)
                made = Assembly(
                    self._window, budget, Known(self._scope, self._front, self._opened, self._shared), recalled
                )
                context = made.context(self._window.own_among(lag))
            except OutOfReach:
                reach *= _FURTHER
                self._cursor.last_id = b""
            else:
                self._budget = budget
                missing += self._lacks + context.incomplete
                return msgspec.structs.replace(context, incomplete=missing), self._draft(made.shown)

    def context_unread(self, written: Sequence[Written], budget: int, also: Sequence[str], task: str | None) -> Context:
        """With no word from Redis: from what was last read, and what this process has `written` to the scope since."""
        self._cursor.last_id = b""  # Only Redis knows their places, so the next read starts anew.
        self._others = {name: other for name, other in self._others.items() if name in also}
        self._keep_shared()
        if self._window.form == self._form:
            for room in sorted({budget, min(budget, self._budget or budget)}, reverse=True):
                with suppress(OutOfReach):
                    return self._with_written(written, room, task)
        self._window, self.has_written = (
            Window(self._session, Snapshot(), self._policy, self._count, form=self._form),
            0,
        )
        return self._with_written(written, budget, task)

    def _with_written(self, written: Sequence[Written], budget: int, task: str | None) -> Context:
        window = self._window
        known = {slot.shown.id for slot in window.slots}
        for each in (each for each in written if each.number > self.has_written):
            entries = [entry for entry, _ in each.batch.events]
            if each.batch.session == SCOPE_SESSION:
                logged = [(b"%d" % each.at, encode(entry)) for entry in entries]
                self._scope = unfolded.added(self._scope, logged, window.policy)
            elif each.batch.session == self._session:
                # A history that is sent again may begin further back than the window does.
                repeated = max((index + 1 for index, entry in enumerate(entries) if entry.id in known), default=0)
                for entry in entries[repeated:]:
                    window.add(encode(entry), each.at)
                known.update(entry.id for entry in entries)
        self.has_written = max([self.has_written, *(each.number for each in written)])
        window.check_reach()
        own = (each.batch for each in written if each.batch.session == self._session)
        bodies = {entry.id: body for batch in own for entry, body in batch.events if body}
        for slot in window.lacking(budget):
            if slot.shown.id in bodies:
                window.fill(slot, bodies[slot.shown.id])
        missing = ["history"] if self._show_task(task) else ["history", "task"]
        context = Assembly(window, budget, Known(self._scope, self._front, self._opened, self._shared), None).context(0)
        return msgspec.structs.replace(context, incomplete=missing + context.incomplete)

    def _advice(self, ask: Asker) -> Op[Recalled | None]:
        """For the newest turn's failed calls, what worked when they failed so before."""
        hits = {}
        for call, result in self._window.failures()[:_MOST_ADVISED]:
            if hit := (yield from ask(questions.Advice(call.name, codec.pack(call.arguments), result.text))):
                hits[hit.reference] = hit
        self._opened |= hits
        return Recalled(_hash("advice"), list(hits.values())) if hits else None

    def _task_question(self, task: str | None) -> tuple[questions.TaskState, int] | None:
        timeline = self._window.timeline
        question = questions.TaskState(task or timeline.task, timeline.parent, timeline.visit)
        return (question, self._scope.erasures) if question.task or question.parent else None

    def _ask_task(self, ask: Asker, task: str | None) -> Op[bool]:
        """Once a visit, since Redis has only the scope's latest task. True if there is a new answer."""
        if (wanted := self._task_question(task)) and wanted != (self._task or ())[:2]:
            with suppress(Unavailable):
                self._task = (*wanted, (yield from ask(wanted[0])))
                return True
        return False

    def _show_task(self, task: str | None) -> bool:
        """False if the worker did not answer."""
        if not (wanted := self._task_question(task)):
            return True
        known = self._task and self._task[:2] == wanted
        blocks = self._task[2] if self._task and known else ()
        if not self._front or self._front.task is not blocks:
            self._front = msgspec.structs.replace(self._front or Front(), task=blocks)
        return bool(known)

    def _draft(self, shown: Shown | None) -> Draft | None:
        if not shown or len((turn := self._window.turns[-1]).records) >= MOST_RECORDS:
            return None
        return Draft(SHOWN, msgspec.to_builtins(shown), time=turn.said[0].shown.time)

    def context_as_of(self, ask: Asker, budget: int, query: str | None, event: str) -> Op[Context]:
        past = yield from ask(questions.GetPast(self._session, event))
        return (yield from self._assemble(ask, past, self._window_of(past, self._form), budget, query)).context(0)

    def replay(self, ask: Asker, budget: int | None, event: str) -> Op[Replay]:
        """The context just after an event, in the agent's own form. With no `budget`, in its own budget too."""
        past = yield from ask(questions.GetPast(self._session, event))
        window = self._window_of(past, None)
        last = next((turn.shown for turn in reversed(window.turns.noted) if turn.shown), Shown(0))
        if last.form:
            window = self._window_of(past, last.form)
        made = yield from self._assemble(ask, past, window, budget or last.budget or USUAL_BUDGET, None)
        return made.replay(last.budget or None)

    def _window_of(self, past: Past, form: str | None) -> Window:
        base = codec.thaw(past.base, Snapshot)
        window = Window(self._session, base, self._policy, self._count, form=form)
        window.instructions.offer(base.instructions, past.instructions)
        for logged, packed in past.entries:
            window.add(packed, logged)
        return window

    def _assemble(self, ask: Asker, past: Past, window: Window, budget: int, query: str | None) -> Op[Assembly]:
        self._opened, recalled = {}, None
        if query is not None and not window.has_recalled(_hash(query), newest_too=True):
            recalled = yield from self._recall(
                ask, Query(query, RECALLED, peek=True, passages=True, upto=past.upto, now=window.now)
            )
        yield from self._reopen(window, ask, budget)
        yield from self._fill(window, ask, budget)
        return Assembly(
            window, budget, Known(past.scope, past.front, self._opened, self._shared, past.upto[1]), recalled
        )

    def _recall(self, ask: Asker, query: Query) -> Op[Recalled]:
        found: list[list[Hit]] = [(yield from ask(query))]
        theirs = msgspec.structs.replace(query, peek=True, publish=False, upto=(NEVER, query.upto[1]))
        for name, (_, ask_other) in self._others.items():
            hits = yield from ask_other(theirs)
            found.append([sharing.borrowed(name, hit) for hit in hits])
        return Recalled(_hash(query.query), [self._keep(hit) for hit in sharing.merged(found)])

    def _keep(self, hit: Hit) -> Hit:
        """One that it has already stays the same object, by which the notes that show it are cached."""
        known = self._opened.get(hit.reference)
        if not known or msgspec.structs.replace(known, score=hit.score) != hit:
            self._opened[hit.reference] = known = hit
        return known

    def _reopen(self, window: Window, ask: Asker | None, budget: int) -> Op[bool]:
        """Get the text of what was recalled before. False if some is missing for want of a worker."""
        wanted = [each for turn in window.noted(budget) if turn.shown for each in turn.shown.hits]
        if len(self._opened) > len(wanted) + _MOST_OPENED:
            self._opened = {each: self._opened[each] for each in wanted if each in self._opened}
            window.notes.clear()
        unknown = [each for each in wanted if each not in self._opened]
        asked = [each for each in unknown if not each.startswith(sharing.MARK)]
        if ask and asked:
            with suppress(Unavailable):
                hits = yield from ask(questions.Reopen(asked))
                self._opened |= zip(asked, hits, strict=True)
        for name, (_, ask_other) in self._others.items():  # Hits of a scope that is not named now are left out.
            prefix = sharing.prefix(name)
            asked += (theirs := [each for each in unknown if each.startswith(prefix)])
            if ask and theirs:
                with suppress(Unavailable):
                    references = [each.removeprefix(prefix) for each in theirs]
                    hits = yield from ask_other(questions.Reopen(references))
                    self._opened |= zip(theirs, [hit and sharing.borrowed(name, hit) for hit in hits], strict=True)
        return all(each in self._opened for each in asked)

    def _fill(self, window: Window, ask: Asker, budget: int) -> Op[None]:
        """Fetch the bodies of large events: from Redis while they are hot, and then from the archive."""
        for slot in window.lacking(budget):
            body = yield ("HGET", self._hot.bodies_key, slot.stream_id)
            if body is None:
                try:
                    body = yield from ask(questions.Payload(self._session, slot.shown.id))
                except Unavailable:
                    if slot.shown.message.role == "system":
                        raise
            if body is not None:
                window.fill(slot, body)

    def _refresh(self, ask: Asker, reach: int, restored: int = 0) -> Op[int]:
        changes = yield from self._hot.changes(self._cursor, reach)
        if not restored:
            self._lacks = []
        if changes is None or (not restored and changes.digests and changes.digests.scope_expired):
            try:
                if restored == 3:
                    raise Unavailable("it keeps expiring; raise stream_ttl")
                yield from ask(questions.Restore(self._session if changes is None else None))
            except Unavailable as error:
                if changes is None:
                    raise Unavailable(
                        f"session {self._session!r} has left Redis and is in the archive: {error}"
                    ) from None
                self._lacks = ["briefing"]
            if changes is None:
                self._cursor = Cursor()  # The session may have been erased.
            return (yield from self._refresh(ask, reach, restored + 1))
        if digests := changes.digests:
            if changes.whole:
                floor, recent, start = int(digests.floor or 0), changes.recent, changes.start
                at_floor = codec.thaw(digests.base, Snapshot) if digests.base else Snapshot(BlockStart(position=floor))
                self._window = Window(self._session, at_floor, self._policy, self._count, recent, start, self._form)
            if digests.system:
                self._window.instructions.read(digests.system)
            erasures = self._scope.erasures
            self._scope = codec.thaw(digests.scope, ScopeDigest) if digests.scope else ScopeDigest()
            if digests.remembered:
                self._scope = unfolded.added(self._scope, digests.remembered, self._window.policy)
            if changes.whole or not digests.scope or erasures != self._scope.erasures:
                self._opened = {}
                self._window.notes.clear()
            self._front = codec.thaw(digests.front, Front) if digests.front else None
        for stream_id, logged, packed in changes.entries:
            self._window.add(packed, logged, stream_id)
        self._cursor = changes.cursor
        if self._lacks:  # So that it is asked for again.
            self._cursor.last_id = b""
        return changes.lag
