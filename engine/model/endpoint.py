"""Calls to an OpenAI-compatible endpoint, with every way they fail sorted into four kinds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from functools import cached_property
from time import time
from typing import TYPE_CHECKING, Any

from memfold.engine.model.request import Failed, Overflow, Paused, Rejected, Request
from memfold.engine.tokens import estimate

if TYPE_CHECKING:
    import openai

_OVERFLOW = ("context_length_exceeded", "exceed_context_size", "maximum context length", "context window", "too long")
_MODERATED = ("moderation", "flagged", "content_filter", "content_policy")
_NO_CREDIT = ("insufficient_quota", "billing", "credit")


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
