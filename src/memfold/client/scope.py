"""The operations on a scope, each described once and without I/O. `memory` runs them, blocking or not."""

from collections.abc import Iterable
from datetime import date, datetime
from typing import Any

from msgspec.structs import replace

from memfold.client import validate
from memfold.client.store import LONG, Store
from memfold.client.usage import Usage
from memfold.client.validate import Meta
from memfold.engine import codec, metadata, needle, secrets, times
from memfold.engine.errors import InvalidInput, RedisUnavailable
from memfold.engine.events import (
    PATTERNS,
    SCOPE_SESSION,
    TIMEZONE,
    Event,
    Scope,
    Source,
    check_name,
    digest,
)
from memfold.engine.question import Question, Reply
from memfold.engine.redis import keys
from memfold.engine.redis.connection import Op
from memfold.engine.redis.log import Batch, Draft, Receipt, accept, prepare
from memfold.engine.times import NEVER, When
from memfold.engine.tokens import estimate
from memfold.projections import questions
from memfold.projections.context import sharing
from memfold.projections.context.reader import Other
from memfold.projections.context.window import LONGEST_QUERY
from memfold.projections.reading.statement import REMEMBER, STATED_IMPORTANCE, WITHDRAW, WITHDRAWN
from memfold.projections.results import (
    FACT_KINDS,
    ROLES,
    Attempt,
    Erasure,
    Fact,
    Hit,
    Match,
    Query,
    SessionInfo,
    Summary,
)

_MOST_HITS = 1000
_SHORTEST_SCAN = 3
_LONGEST_PATH = 300


class ScopeOperations:
    def __init__(self, store: Store, tenant: str, name: str, buffer: float | None = None) -> None:
        self.store, self.scope = store, Scope(check_name("a tenant", tenant), check_name("a scope", name))
        self.buffer = buffer
        """The seconds of an outage to ride out. None is none, but leaves an adapter free to choose."""
        self._number: int | None = None
        self._patterns = store.settings.redact_patterns
        self.usage = Usage()

    def number(self) -> Op[int]:
        if self._number is None:
            self._number = keys.shard_of(self.scope, (yield from self.store.shards()))
        return self._number

    def ask(self, question: Question[Reply], timeout: float | None = None) -> Op[Reply]:
        return (yield from self.store.ask((yield from self.number()), self.scope, question, timeout))

    def others(self, also: Iterable[str]) -> Op[list[Other]]:
        found = []
        for name in validate.scope_names(also):
            if name != self.scope.name:
                other = ScopeOperations(self.store, self.scope.tenant, name)
                found.append(Other(keys.ShardKeys((yield from other.number())), other.scope, other.ask))
        return found

    def reach(self) -> Op[None]:
        """Comes before a write or a context, so that it follows the events that wait. Raises in an outage."""
        if self.buffer:
            self.store.outbox.check(self.scope)
        return self.store.outbox.drain(self.scope, self.store.settings.timeout)

    def write(self, session: str, drafts: Iterable[Draft], first_stands: bool = False) -> Op[list[Receipt]]:
        """Before its first write to a scope, a client tells the worker what it wants masked."""
        batch = prepare(session, drafts, self.store.settings)
        if self._patterns:
            draft = Draft(PATTERNS, self._patterns, f"patterns-{digest(PATTERNS, self._patterns).hex()}")
            yield from self._send(prepare(SCOPE_SESSION, [draft], self.store.settings))
            self._patterns = ()
        return (yield from self._send(batch, first_stands)) if batch.events else []

    def _send(self, batch: Batch, first_stands: bool = False) -> Op[list[Receipt]]:
        try:
            yield from self.reach()
            receipts = yield from self.store.append(self.scope, batch)
        except RedisUnavailable as error:
            if not self.buffer:
                raise
            return self.store.outbox.hold(self.scope, batch, error, self.buffer, first_stands)
        if self.buffer:
            self.store.outbox.note_sent(self.scope, batch)
        return receipts

    def remember(
        self,
        text: str,
        kind: str = "fact",
        key: str | None = None,
        importance: float | None = None,
        at: When | None = None,
        *,
        pinned: bool = False,
        meta: Meta = None,
    ) -> Op[Receipt]:
        """State a fact. It replaces an earlier one with the same `key`, and saying it again only renews it.

        One that is `pinned` never lapses, and is in every context.
        """
        if importance is not None and not (isinstance(importance, int | float) and 0 <= importance <= 1):
            raise InvalidInput(f"importance must be from 0 to 1, not {importance!r:.40}")
        said = {
            "text": validate.statement("a fact", text),
            "kind": validate.choice("kind", kind, FACT_KINDS),
            "key": None if key is None else check_name("a key", key),
            "importance": STATED_IMPORTANCE if importance is None else float(importance),
        }
        return (
            yield from self._record(REMEMBER, said | validate.pin(pinned), validate.time(at, self.store.zone), meta)
        )

    def revise(self, fact: Fact | str, text: str, *, pinned: bool | None = None, meta: Meta = None) -> Op[Receipt]:
        """State a new version of a fact, with its key, kind, importance, pin and meta. The old one becomes history."""
        text = validate.statement("a fact", text)
        old, ends = yield from self._correctable(fact)
        said = {"text": text, "kind": old.kind, "key": old.key, "importance": old.importance, "ends": ends}
        said |= validate.pin(old.pinned if pinned is None else pinned)
        ahead = begins if (begins := times.micros(old.valid_from)) > times.now() + times.SKEW else None
        return (yield from self._record(REMEMBER, said, ahead, old.meta if meta is None else meta))

    def withdraw(self, fact: Fact | str, reason: str | None = None) -> Op[Receipt]:
        """End a fact. It stays in the history, and what it replaced does not come back. `forget` erases."""
        text = WITHDRAWN if reason is None else validate.statement("a reason", reason)
        _, ends = yield from self._correctable(fact)
        return (yield from self._record(WITHDRAW, {"text": text, "ends": ends}))

    def _correctable(self, fact: Fact | str) -> Op[tuple[Fact, tuple[str, ...]]]:
        return self.ask(questions.Correctable(validate.fact_id(fact)))

    def _record(self, kind: str, data: Any, at: int | None = None, meta: Meta = None) -> Op[Receipt]:
        return (yield from self.write(SCOPE_SESSION, [Draft(kind, data, None, at, meta)]))[0]

    def briefing(self, budget: int = 2000, *, task: str | None = None) -> Op[Summary]:
        """What a new session should know, in at most `budget` tokens: what holds, and where its `task` stands."""
        room, task = validate.whole("budget", budget, 1), None if task is None else check_name("a task", task)
        while True:  # The worker has only the built-in estimate, and this client's counter may be stricter.
            found = yield from self.ask(questions.Briefing(room, task))
            if (tokens := self.store.count(found.text)) <= budget:
                return found
            if not (room := min(room, estimate(found.text)) * budget // tokens):
                return replace(found, text="", lines=[], sources=[])

    def facts(
        self, kind: str | None = None, as_of: When | None = None, *, key: str | None = None, history: bool = False
    ) -> Op[list[Fact]]:
        """The facts that hold now, or held at `as_of`, oldest first. `history` adds the ended and lapsed."""
        question = questions.Facts(
            kind=None if kind is None else validate.choice("kind", kind, FACT_KINDS),
            key=None if key is None else check_name("a key", key).strip(),
            as_of=None if as_of is None else times.micros(as_of, end_of_day=True, local=self.store.zone),
            history=bool(history),
        )
        return self.ask(question)

    def recall(
        self,
        query: str,
        limit: int = 10,
        kind: str | None = None,
        *,
        session: str | None = None,
        since: When | None = None,
        until: When | None = None,
        role: str | None = None,
        where: Meta = None,
        also: Iterable[str] = (),
        peek: bool = False,
    ) -> Op[list[Hit]]:
        """The facts, summaries and events that best match `query`. `kind` is "event", "summary" or a kind of fact.

        `where` has values that a hit's `meta` must have. `also` names other scopes of the tenant to search.
        A `peek` does not count as a use of the facts that it finds.
        """
        question = Query(
            secrets.before_storing(validate.query(query), self.store.settings),
            validate.whole("limit", limit, 1, _MOST_HITS),
            None if kind is None else validate.choice("kind", kind, ("event", "summary", *FACT_KINDS)),
            None if session is None else check_name("a session", session),
            -NEVER if since is None else times.micros(since, local=self.store.zone),
            NEVER if until is None else times.micros(until, end_of_day=True, local=self.store.zone),
            peek=bool(peek),
            role=None if role is None else validate.choice("role", role, ROLES),
            where=metadata.check(where, "where"),
        )
        others = yield from self.others(also)
        found = {self.scope.name: (yield from self.ask(question))}
        for other in others:
            found[other.scope.name] = yield from other.ask(replace(question, peek=True))
        zone = self.store.zone
        lists = ([replace(hit, scope=name, at=hit.at.astimezone(zone)) for hit in found[name]] for name in found)
        return sharing.merged(lists)[:limit]

    def attempts(
        self, tool: str | None = None, arguments: Any = None, *, failed: bool | None = None, limit: int = 20
    ) -> Op[list[Attempt]]:
        """The tool calls that were made and how they went, the latest first. Like calls are counted together.

        `arguments` are some or all of a call's, or a text that is in them.
        """
        if not isinstance(failed, bool | None):
            raise InvalidInput(f"failed must be True, False or None, not {failed!r:.40}")
        tool, limit = (
            None if tool is None else check_name("a tool", tool),
            validate.whole("limit", limit, 1, _MOST_HITS),
        )
        found = yield from self.ask(questions.Attempts(tool, self._packed(arguments), failed, limit))
        return [replace(each, last_at=each.last_at.astimezone(self.store.zone)) for each in found]

    def warning(self, tool: str, arguments: Any) -> Op[str | None]:
        """If this call is known to fail, a text that says so, with what worked in its place."""
        return self.ask(questions.GetWarning(check_name("a tool", tool), self._packed(arguments)))

    def _packed(self, arguments: Any) -> bytes:
        *_, packed = accept(Draft("arguments", {"": arguments}), replace(self.store.settings, redact="off"))
        return codec.pack(codec.unpack(packed)[""])

    def summary(self, level: str = "project", on: date | str | None = None) -> Op[Summary | None]:
        """The summary of the "project", or of the "day" or "week" that holds the date `on` (default: today).

        `on` may also be "yesterday", or one of a summary's `children`, which leads down to the level "chunk".
        The level "open" is what is unfinished, and "file" is who changed the path `on`, and why.
        """
        level = validate.choice("level", level, ("project", "week", "day", "chunk", "open", "file"))
        key = "project" if level == "project" else None
        if level == "chunk":
            if not isinstance(on, str) or not on.rpartition("#")[2].isdigit():
                raise InvalidInput("a chunk is named by one of a day's or a session's children, such as 'ticket-42#0'")
            key = on
        elif level == "file":
            if not isinstance(on, str) or not on.strip():
                raise InvalidInput("name the file, by its path or the end of that")
            key = on[-_LONGEST_PATH:]
        elif level in ("week", "day") and isinstance(on, str) and not on.strip()[:4].isdigit():
            key = on.strip()[:_LONGEST_PATH]  # Words, which the worker reads by the scope's days.
        elif level in ("week", "day") and on is not None:
            if isinstance(on, str):  # An ISO week, such as 2026-W02, reads as its Monday.
                on = times.moment(times.micros(on.strip()[:10])).date()
            if not isinstance(on, date):
                raise InvalidInput(f"`on` must be a date, not {type(on).__name__}")
            key = (on.date() if isinstance(on, datetime) else on).isoformat()
        return self.ask(questions.GetSummary(level, key and codec.well_formed(key)))

    def event(self, source: Source) -> Op[Event]:
        """The event behind one of the `sources` of a summary, fact or hit."""
        session = source.session and check_name("a session", source.session)
        record = yield from self.ask(questions.Event(session, check_name("an event id", source.id)))
        return record.open()

    def scan(self, text: str) -> Op[list[Match]]:
        """The raw events of this scope that hold exactly `text`, masked or not. Only a salted hash of it is sent."""
        if not isinstance(text, str) or not _SHORTEST_SCAN <= len(text) <= LONGEST_QUERY:
            raise InvalidInput(f"the text to scan for must have {_SHORTEST_SCAN} to {LONGEST_QUERY:,} characters")
        found: list[Match] = []
        needles = needle.needles(text)
        after: int | None = 0
        while after is not None:
            page, after = yield from self.ask(questions.Scan(needles, after), LONG)
            found += page
        return found

    def forget(
        self,
        session: str | None = None,
        event: str | None = None,
        fact: Fact | str | None = None,
        *,
        scope: bool = False,
        tenant: bool = False,
        dry_run: bool = False,
    ) -> Op[Erasure]:
        """Erase a `session`, one `event` of it, a `fact`, this whole `scope`, or every scope of this `tenant`.

        With `dry_run` nothing is erased, and the receipt says what would go.
        """
        if not isinstance(scope, bool) or not isinstance(tenant, bool):
            raise InvalidInput("scope and tenant take True, not a name; to erase another, use scoped(...).forget(...)")
        if sum((session is not None, fact is not None, bool(scope), bool(tenant))) != 1 or (
            event is not None and session is None
        ):
            raise InvalidInput(
                "name one thing to forget: session=, session= with event=, fact=, scope=True or tenant=True"
            )
        question = questions.Forget(
            session=session if session is None or (event and session == "") else check_name("a session", session),
            event=None if event is None else check_name("an event id", event),
            fact=None if fact is None else validate.fact_id(fact),
            dry_run=bool(dry_run),
        )
        if not tenant:
            return (yield from self.ask(question, LONG))
        return (yield from self._forget_tenant(bool(dry_run)))

    def _forget_tenant(self, dry_run: bool) -> Op[Erasure]:
        ask_all, tenant = self.store.ask_all, self.scope.tenant
        receipt = Erasure.of_all(list((yield from ask_all(questions.EraseTenant(dry_run), tenant)).values()))
        if dry_run:
            return receipt
        found = yield from ask_all(questions.FinishErasing(), tenant)
        lists = [names for names in found.values() if names is not None]
        checked = [name for name in lists[0] if all(name in names for names in lists)] if lists else []
        return replace(receipt, checked=checked)

    def query(self, projection: str, /, **arguments: Any) -> Op[Any]:
        """Call `query(view, **arguments)` of one of your own projections, in the worker. Both ways it is JSON data."""
        *_, packed = accept(Draft("query", arguments), replace(self.store.settings, redact="off"))
        question = questions.ProjectionQuery(check_name("a projection", projection), packed)
        return codec.unpack((yield from self.ask(question)))

    def sync(self, timeout: float = 30) -> Op[None]:
        """Wait until what was appended so far is in every view, with this scope's model work for closed chunks."""
        if not isinstance(timeout, int | float) or not 0.01 <= timeout <= 1e7:
            raise InvalidInput(f"timeout must be at least 0.01 seconds, not {timeout!r:.40}")
        yield from self.store.drain(timeout)
        self.store.outbox.raise_refusal()
        yield from self.usage.report()
        own, written = (yield from self.number()), self.store.written
        for number in {own, *written}:
            written.discard(number)
            try:
                yield from self.store.ask(number, self.scope, questions.Sync(model_work=number == own), timeout)
            except BaseException:
                written.add(number)
                raise

    def set_timezone(self, name: str) -> Op[None]:
        """From now on, this scope's days and weeks are those of the IANA time zone `name`."""
        times.zone(name)
        yield from self._record(TIMEZONE, name)

    def retry(self) -> Op[int]:
        """Ask the model again for the summaries that are degraded. Returns how many there are."""
        return self.ask(questions.Retry())

    def sessions(self) -> Op[list[SessionInfo]]:
        """This scope's sessions, oldest first."""
        return self.ask(questions.Sessions())

    def scopes(self) -> Op[list[str]]:
        """The names of this tenant's scopes."""
        found = yield from self.store.ask_all(questions.Scopes(), self.scope.tenant)
        return sorted(name for names in found.values() for name in names)

    def stats(self, history: bool = False) -> Op[dict[str, Any]]:
        """This scope's sizes and counts, and what its tenant has spent today. `history` adds samples over time."""
        yield from self.usage.report()
        return (yield from self.ask(questions.Stats(bool(history))))
