"""Calls to an OpenAI-compatible endpoint, which learn its habits and sort every way in which they fail."""

import math
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from time import time
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from memfold.engine.cached import cached_property
from memfold.engine.model import reply as replies
from memfold.engine.model.habits import Habits
from memfold.engine.model.reply import Reply
from memfold.engine.model.request import Adjusted, Failed, ModelError, Overflow, Paused, Rejected, Request
from memfold.engine.tokens import estimate

if TYPE_CHECKING:
    import openai

_OVERFLOW = (
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context window",
    "maximum model length",
    "maximum number of tokens",
    "too long",
)
_MODERATED = ("moderation", "flagged", "content_filter", "content_policy")
_NO_CREDIT = ("insufficient_quota", "billing", "credit")
_BAD_KEY = ("api key not valid", "valid api key", "api key expired")
_LIMITS = ("max_completion_tokens", "max_tokens")
_TOO_LONG = "too long for the model"
_ALWAYS_TRIED = 2000
"""Tokens. Much of so short a prompt is instructions, which no split shortens, so one refusal must not bar the rest."""


class Endpoint:
    """`extra` has fields to add to each completion's request. One that is None is left out of it."""

    def __init__(self, timeout: float, extra: Mapping[str, Any] | None = None) -> None:
        self._timeout, self._extra = timeout, dict(extra or {})
        self._own_limit: int | None = next(filter(None, map(self._extra.get, _LIMITS)), None)
        self._habits, self._learning = Habits(), threading.Lock()
        self._longest_read, self._shortest_unread = 0, math.inf
        """Prompts, by their estimated tokens."""

    @cached_property
    def _client(self) -> "openai.OpenAI":
        import openai

        # A local server needs no key, but the package insists on one.
        return openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "none", max_retries=0, timeout=self._timeout)

    def most_tokens(self, request: Request) -> int:
        habits = self._habits_for(request)
        size = self._size_that_may_fit(habits.prompted(request))
        return size + (self._own_limit or habits.output_limit(request))

    def learnt(self) -> list[str]:
        return self._habits.described()

    def complete(self, request: Request) -> tuple[str, tuple[int, int]]:
        habits = self._habits_for(request)
        request = habits.prompted(request)
        size = self._size_that_may_fit(request)
        try:
            reply = self._send(request, habits)
        except (Failed, Overflow) as error:
            if error.detail and self._learn(habits, habits.after_refusal(request, error.detail.lower())):
                raise Adjusted("the request's form was refused") from None
            if isinstance(error, Overflow):
                self._did_not_fit(size)
            raise
        usage = (reply.input_tokens or size, reply.output_tokens or estimate(reply.text) + reply.reasoning_tokens)
        try:
            self._check(request, habits, reply)
        except ModelError as error:
            error.usage = usage
            raise
        self._longest_read = max(self._longest_read, size)
        return reply.text, usage

    def _send(self, request: Request, habits: Habits) -> Reply:
        fields = habits.fields(request) | (dict.fromkeys(_LIMITS) if self._own_limit else {}) | self._extra
        body = {name: value for name, value in fields.items() if value is not None}
        messages: Any = request.messages
        with _sorted_errors():
            completion = self._client.chat.completions.create(model=request.model, messages=messages, extra_body=body)
            # OpenRouter has sent its 200 by the time that a provider fails.
            if isinstance(error := getattr(completion, "error", None), dict) and isinstance(error.get("code"), int):
                raise of_status(error["code"], error, 0)
            return replies.read(completion)

    def _check(self, request: Request, habits: Habits, reply: Reply) -> None:
        size = request.input_tokens
        if reply.refused:
            raise Rejected("refused")
        if size > self._longest_read and reply.read_less_than(size):
            self._did_not_fit(size)
            raise Overflow(_TOO_LONG, f"the server read {reply.input_tokens:,} of about {size:,} tokens")
        if not self._own_limit and self._learn(habits, habits.after_reply(request, reply)) and reply.cut_off:
            raise Adjusted("the reply needs more room")
        if reply.stopped_short_of(self._own_limit or habits.output_limit(request)):
            if reply.input_tokens > reply.output_tokens:  # Else a model that rambles would shrink every later prompt.
                self._did_not_fit(size)
            raise Overflow(_TOO_LONG, "its window filled before the reply ended")
        if reply.cut_off:
            raise Rejected("cut off", "It was too long. Write fewer and shorter lines.")
        if not reply.text:
            raise Rejected("empty")

    def _habits_for(self, request: Request) -> Habits:
        with self._learning:
            if request.schema_missed:
                self._habits = replace(self._habits, schema_in_prompt=True)
            return self._habits

    def _learn(self, used: Habits, better: Habits) -> bool:
        """Whether there was something to learn. A call that began before another one's lesson does not undo it."""
        with self._learning:
            if self._habits == used:
                self._habits = better
        return better != used

    def _size_that_may_fit(self, request: Request) -> int:
        if (size := request.input_tokens) >= self._shortest_unread:
            raise Overflow(_TOO_LONG)
        return size

    def _did_not_fit(self, size: int) -> None:
        # If a longer one was read, it was this text's fault, and says nothing of others.
        if size > max(self._longest_read, _ALWAYS_TRIED):
            self._shortest_unread = min(self._shortest_unread, size)

    def embed(self, model: str, texts: list[str]) -> list[list[float]]:
        with _sorted_errors():
            reply = self._client.embeddings.create(model=model, input=texts, encoding_format="float")
            # Gemini leaves out an index of 0, and some servers give none at all.
            given = [getattr(item, "index", None) for item in reply.data]
            indexes = [index or 0 for index in given] if any(given) else list(range(len(given)))
            by_index = dict(zip(indexes, reply.data, strict=True))
            vectors = [[float(number) for number in by_index[index].embedding] for index in sorted(by_index)]
        if sorted(indexes) != list(range(len(texts))) or len({len(v) for v in vectors} - {0}) != 1:
            raise Failed("the embeddings do not match the inputs")
        return vectors


@contextmanager
def _sorted_errors() -> Iterator[None]:
    import openai

    try:
        yield
    except openai.APITimeoutError:
        raise Failed("timed out") from None
    except openai.APIConnectionError:
        raise Paused("the endpoint cannot be reached") from None
    except openai.APIStatusError as error:
        wait = _retry_after(error.response.headers.get("retry-after", ""))
        raise of_status(error.status_code, error.body, wait) from None
    except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
        # A 200 that holds HTML, an error or broken JSON gets past the package.
        raise Failed("the reply is not in the API's form") from None


def of_status(status: int, body: object, wait: float) -> ModelError:
    """Only an error about the request itself has the server's words as its detail. Others may quote the key."""
    detail = str(body) if status in (400, 422) else ""
    lowered = str(body).lower()

    def says(phrases: tuple[str, ...]) -> bool:
        return any(phrase in lowered for phrase in phrases)

    if status == 402 or (status in (400, 403, 429) and says(_NO_CREDIT)):
        return Paused("out of credit", wait=max(wait, 300))
    if status == 413 or "request too large" in lowered or (status == 400 and says(_OVERFLOW)):
        return Overflow(_TOO_LONG, detail)
    if status in (400, 403) and says(_MODERATED):
        return Rejected("refused")
    if status in (401, 403, 404) or (status == 400 and says(_BAD_KEY)):
        return Paused(f"HTTP {status}: check the key, the URL and the model's name", wait=max(wait, 60))
    if status in (429, 502, 503, 529):
        return Paused(f"HTTP {status}", wait=wait)
    return Failed(f"HTTP {status}", detail, wait)


def _retry_after(header: str) -> float:
    try:
        seconds = float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - time()
    except ValueError:
        return 0
    return min(max(seconds, 0), 3600)
