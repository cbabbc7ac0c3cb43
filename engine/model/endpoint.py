"""Calls to an OpenAI-compatible endpoint, with every way they fail sorted into four kinds."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from functools import cached_property
from time import time
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from memfold.engine.tokens import estimate

if TYPE_CHECKING:
    import openai

_OVERFLOW = ("context_length_exceeded", "exceed_context_size", "maximum context length", "context window", "too long")
_MODERATED = ("moderation", "flagged", "content_filter", "content_policy")
_NO_CREDIT = ("insufficient_quota", "billing", "credit")


class Request(Struct, frozen=True):
    model: str
    messages: list[dict[str, str]]
    schema: dict[str, Any]
    max_tokens: int

    @property
    def input_tokens(self) -> int:
        return sum(estimate(message["content"]) + 4 for message in self.messages)


Ask = Callable[[Request], str]
"""Returns the text of a complete reply, or raises one of the errors below."""


class ModelError(Exception):
    """`reason` never quotes a prompt or a reply, so it may be logged. `detail` may, and is only shown to the model."""

    def __init__(self, reason: str, detail: str = "", wait: float = 0) -> None:
        super().__init__(reason)
        self.reason, self.detail, self.wait = reason, detail, wait
        self.usage: tuple[int, int] | None = None


class Rejected(ModelError):
    """The model answered, and the answer cannot be used."""


class Failed(ModelError):
    """The call failed in a way that may be this request's fault, or may have been billed."""


class Overflow(ModelError):
    """The request does not fit the model's context."""


class Paused(ModelError):
    """No request would work now. The job waits, for at least `wait` seconds."""


def strict_schema(kind: type, most: dict[str, int]) -> dict[str, Any]:
    """A struct's JSON schema as providers want it: no references or defaults, every object closed.

    `most` bounds the lists and texts of those names, which stops a small model from going on until it is cut off.
    """
    schema = msgspec.json.schema(kind)

    def close(node: Any) -> Any:
        if isinstance(node, list):
            return [close(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return close(schema["$defs"][node["$ref"].rpartition("/")[2]])
        closed = {key: close(value) for key, value in node.items() if key not in ("default", "title", "description")}
        if "properties" in node:
            for name in most.keys() & node["properties"].keys():
                field = closed["properties"][name]
                field["maxItems" if field["type"] == "array" else "maxLength"] = most[name]
            closed |= {"required": list(node["properties"]), "additionalProperties": False}
        return closed | {"type": "string"} if "enum" in node else closed

    return close(schema)  # type: ignore[no-any-return]


class Endpoint:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    @cached_property
    def _client(self) -> "openai.OpenAI":
        import openai

        # A local server needs no key, but the package insists on one.
        return openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "none", max_retries=0, timeout=self._timeout)

    def complete(self, request: Request) -> tuple[str, tuple[int, int]]:
        """The reply, and the input and output tokens that it cost."""
        with _sorted_errors():
            reply: Any = self._client.chat.completions.create(  # type: ignore[call-overload]
                model=request.model,
                messages=request.messages,
                response_format={
                    "type": "json_schema",
                    "json_schema": {"name": "summary", "strict": True, "schema": request.schema},
                },
                max_completion_tokens=request.max_tokens,
                store=False,
            )
            choice = reply.choices[0]
            text = str(choice.message.content or "")
            usage = (
                int(getattr(reply.usage, "prompt_tokens", 0) or request.input_tokens),
                int(getattr(reply.usage, "completion_tokens", 0) or estimate(text)),
            )
        if choice.message.refusal or choice.finish_reason == "content_filter":
            rejection = Rejected("refused")
        elif choice.finish_reason == "length":
            rejection = Rejected("cut off", "It was too long. Write fewer and shorter lines.")
        elif not text.strip():
            rejection = Rejected("empty")
        else:
            return text, usage
        rejection.usage = usage
        raise rejection

    def embed(self, model: str, texts: list[str]) -> list[list[float]]:
        with _sorted_errors():
            reply = self._client.embeddings.create(model=model, input=texts, encoding_format="float")
            items = sorted(reply.data, key=lambda item: item.index)
            vectors = [[float(number) for number in item.embedding] for item in items]
        if [item.index for item in items] != list(range(len(texts))) or len({len(v) for v in vectors} - {0}) != 1:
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
        status, body = error.status_code, str(error.body).lower()
        wait = _retry_after(error.response.headers.get("retry-after", ""))
        if status == 402 or (status in (400, 403, 429) and any(word in body for word in _NO_CREDIT)):
            raise Paused("out of credit", wait=max(wait, 300)) from None
        if status == 413 or "request too large" in body or (status == 400 and any(word in body for word in _OVERFLOW)):
            raise Overflow("too long for the model") from None
        if status in (400, 403) and any(word in body for word in _MODERATED):
            raise Rejected("refused") from None
        if status in (401, 403, 404):
            raise Paused(f"HTTP {status}: check the key, the URL and the model's name", wait=max(wait, 60)) from None
        if status in (429, 502, 503, 529):
            raise Paused(f"HTTP {status}", wait=wait) from None
        raise Failed(f"HTTP {status}", wait=wait) from None
    except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError):
        # A 200 that holds HTML, an error or broken JSON gets past the package.
        raise Failed("the reply is not in the API's form") from None


def _retry_after(header: str) -> float:
    try:
        seconds = float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - time()
    except ValueError:
        return 0
    return min(max(seconds, 0), 3600)
