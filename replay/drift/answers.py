"""Where a replay's model answers come from: a fixture's recordings, or the model itself."""

import time
from collections.abc import Callable, Iterable
from difflib import SequenceMatcher, unified_diff
from typing import Any, Literal, Protocol

import msgspec
from msgspec import Struct

from memfold.engine.errors import MemfoldError, Unavailable
from memfold.engine.fold.projection import Job, Work
from memfold.engine.model.choice import open_model
from memfold.engine.model.request import Adjusted, Failed, ModelError, Overflow, Paused, Rejected, Request
from memfold.engine.settings import Settings

_LONGEST_WAIT = 60
_DIFF_LINES = 60


class Failure(Struct, frozen=True, omit_defaults=True):
    """`unanswered` is a request that the store had no answer to when the fixture was made."""

    kind: Literal["rejected", "overflow", "unanswered"]
    reason: str
    detail: str = ""


class Exchange(Struct, frozen=True, omit_defaults=True):
    """A request as lines of text, and one of three outcomes.

    `reply` is the model's own, which meets the guard on each replay. `guarded` is all that an archive keeps.
    """

    about: str
    prompt: tuple[str, ...]
    input: tuple[str, ...]
    reply: Any = None
    guarded: dict[str, Any] | None = None
    failure: Failure | None = None


class Answers(Protocol):
    used: list[Exchange]

    def answer(self, about: str, job: Job, work: Work) -> dict[str, Any]:
        """The answer to record for a job, which is `about` one summary. Raises ModelError to degrade it."""


class Unrecorded(MemfoldError):
    """A replay made a request that its fixture has no answer to."""

    def __init__(self, about: str, diff: str) -> None:
        super().__init__(f"there is no recorded answer for {about}")
        self.about, self.diff = about, diff


class _Guarded(Exception):
    def __init__(self, answer: dict[str, Any]) -> None:
        self.answer = answer


def _asked(about: str, request: Request) -> Exchange:
    first, *rest = request.messages
    head = [f"model: {request.model}", f"max_tokens: {request.max_tokens}"]
    head += [f"schema: {msgspec.json.encode(request.schema).decode()}", *first["content"].split("\n")]
    return Exchange(about, tuple(head), tuple(line for message in rest for line in message["content"].split("\n")))


def _outcome(exchange: Exchange) -> str:
    if failure := exchange.failure:
        raise {"rejected": Rejected, "overflow": Overflow}.get(failure.kind, ModelError)(failure.reason, failure.detail)
    if exchange.guarded is not None:
        raise _Guarded(exchange.guarded)
    return exchange.reply if isinstance(exchange.reply, str) else msgspec.json.encode(exchange.reply).decode()


class _Recorder:
    """Keeps each exchange of one replay, in order."""

    def __init__(self) -> None:
        self.used: list[Exchange] = []

    def answer(self, about: str, job: Job, work: Work) -> dict[str, Any]:
        def ask(request: Request) -> str:
            self.used.append(self._complete(_asked(about, request), job, request))
            return _outcome(self.used[-1])

        try:
            return work.run(ask)
        except _Guarded as guarded:
            return guarded.answer

    def _complete(self, asked: Exchange, job: Job, request: Request) -> Exchange:
        raise NotImplementedError


def _unanswered(asked: Exchange) -> Exchange:
    return msgspec.structs.replace(asked, failure=Failure("unanswered", "no answer was recorded"))


class Recorded(_Recorder):
    """Answers a request only if it is the very one that was recorded. Unless `strict`, any other is degraded."""

    def __init__(self, exchanges: Iterable[Exchange], *, strict: bool = True) -> None:
        super().__init__()
        self._known, self._strict = {(each.prompt, each.input): each for each in exchanges}, strict

    def _complete(self, asked: Exchange, job: Job, request: Request) -> Exchange:
        if found := self._known.get((asked.prompt, asked.input)):
            return msgspec.structs.replace(found, about=asked.about)
        if self._strict:
            raise Unrecorded(asked.about, self._diff(asked))
        return _unanswered(asked)

    def _diff(self, asked: Exchange) -> str:
        def likeness(other: Exchange) -> tuple[bool, float]:
            return other.about == asked.about, SequenceMatcher(None, other.input, asked.input).quick_ratio()

        nearest = max(self._known.values(), key=likeness, default=Exchange("nothing", (), ()))
        old, new = ([*each.prompt, *each.input] for each in (nearest, asked))
        rows = list(unified_diff(old, new, f"recorded: {nearest.about}", f"now: {asked.about}", n=1, lineterm=""))
        if len(rows) > _DIFF_LINES:
            rows[_DIFF_LINES:] = [f"... and {len(rows) - _DIFF_LINES:,} more lines"]
        return "\n".join(rows)


class Archived(_Recorder):
    """Answers with what a store's archive holds under each job's key."""

    def __init__(self, find: Callable[[str], dict[str, Any] | None]) -> None:
        super().__init__()
        self._find = find

    def _complete(self, asked: Exchange, job: Job, request: Request) -> Exchange:
        found = self._find(job.key)
        return _unanswered(asked) if found is None else msgspec.structs.replace(asked, guarded=found)


class Live(_Recorder):
    def __init__(self, ask: Callable[[Request], str]) -> None:
        super().__init__()
        self._ask = ask

    def _complete(self, asked: Exchange, job: Job, request: Request) -> Exchange:
        try:
            text = self._ask(request)
        except (Rejected, Overflow) as error:
            failure = Failure("rejected" if isinstance(error, Rejected) else "overflow", error.reason, error.detail)
            return msgspec.structs.replace(asked, failure=failure)
        try:
            reply = msgspec.json.decode(text, type=dict[str, Any])  # An object reviews better than its text.
        except (ValueError, RecursionError):
            return msgspec.structs.replace(asked, reply=text)
        return msgspec.structs.replace(asked, reply=reply)


class Budget:
    """The configured endpoint, for at most `most` calls. An outage is an error: it says nothing about drift."""

    def __init__(self, settings: Settings, most: int) -> None:
        self._settings, self._model = settings, open_model(settings)
        self.most, self.calls = most, 0

    def ask(self, request: Request) -> str:
        attempt = 0
        while True:
            self._model.most_tokens(request)  # What is known not to fit takes no call.
            if self.calls >= self.most:
                raise MemfoldError(f"the budget of {self.most:,} model calls is spent; raise it with --max-calls")
            self.calls, attempt = self.calls + 1, attempt + 1
            try:
                return self._model.complete(request)[0]
            except Adjusted:
                attempt -= 1
            except (Failed, Paused) as error:
                if attempt >= self._settings.model_attempts or error.wait >= _LONGEST_WAIT:
                    raise Unavailable(f"the model {request.model!r} did not answer: {error.reason}") from None
                time.sleep(max(error.wait, self._settings.model_backoff * 2 ** (attempt - 1)))
