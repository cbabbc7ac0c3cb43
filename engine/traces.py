"""OpenTelemetry spans, in a process that has set it up. This never imports it, and a span never holds logged text."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

Attributes = Mapping[str, str | int]
Add = Callable[[Callable[[], Attributes]], None]


def tracer() -> Any:
    """None until the process has a tracer provider. Other libraries import the API without setting one."""
    api = sys.modules.get("opentelemetry.trace")
    try:
        if api is None or isinstance(provider := api.get_tracer_provider(), api.ProxyTracerProvider):
            return None
    except AttributeError:  # Another thread is still importing it.
        return None
    return _tracer_of(provider)


@cache
def _tracer_of(provider: Any) -> Any:
    return provider.get_tracer("memfold")


@contextmanager
def span(name: str, attributes: Attributes) -> Iterator[Add]:
    """Gives a function that adds attributes, which are worked out only if the span is recorded.

    Of an error it keeps the class alone: a message or a stack trace may quote what was logged.
    """
    if (found := tracer()) is None:
        yield lambda _: None
        return
    api = sys.modules["opentelemetry.trace"]
    with found.start_as_current_span(
        name, kind=api.SpanKind.CLIENT, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield lambda more: current.set_attributes(more()) if current.is_recording() else None
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(api.StatusCode.ERROR)
            raise


def model_call(operation: str, model: str, provider: str = "openai") -> AbstractContextManager[Add]:
    """A span named as OpenTelemetry's conventions for generative AI have it. `provider` is whose API is spoken."""
    attributes = {"gen_ai.operation.name": operation, "gen_ai.provider.name": provider, "gen_ai.request.model": model}
    return span(f"{operation} {model}", attributes)


def usage(input_tokens: int, output_tokens: int) -> Attributes:
    return {"gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": output_tokens}
