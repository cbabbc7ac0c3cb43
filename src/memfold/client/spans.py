"""Which of the client's methods are spans, and the counts that each has. Names are left out: they may be a person's."""

from collections.abc import Callable, Iterator
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, TypeVar, cast

from memfold.engine import traces
from memfold.engine.formats.accepting import accept
from memfold.engine.formats.messages import cost
from memfold.engine.redis.log import Receipt
from memfold.engine.tokens import Counter
from memfold.projections.context.assembly import Context
from memfold.projections.results import Hit

Method = TypeVar("Method", bound=Callable[..., Any])


def _of_messages(count: Counter, messages: list[Any], receipts: list[Receipt]) -> traces.Attributes:
    return {
        "memfold.tokens": sum(cost(accept(message), count) for message in messages),
        "memfold.events": len(receipts),
        "memfold.duplicates": sum(receipt.duplicate for receipt in receipts),
    }


def _of_message(count: Counter, message: Any, receipt: Receipt) -> traces.Attributes:
    return _of_messages(count, [message], [receipt])


def _of_context(count: Counter, _: object, context: Context) -> traces.Attributes:
    return {
        "memfold.tokens": context.tokens,
        **{f"memfold.tokens.{part}": tokens for part, tokens in context.parts.items()},
        "memfold.messages": len(context.messages),
        "memfold.omitted": int(context.omitted),
        "memfold.lag": context.lag,
        "memfold.incomplete": ",".join(context.incomplete),
    }


def _of_hits(count: Counter, _: object, hits: list[Hit]) -> traces.Attributes:
    return {"memfold.tokens": sum(count(hit.text) for hit in hits), "memfold.hits": len(hits)}


_SPANS: dict[str, tuple[str, str, Callable[[Counter, Any, Any], traces.Attributes]]] = {
    "append": ("memfold.append", "message", _of_message),
    "extend": ("memfold.append", "messages", _of_messages),
    "context": ("memfold.context", "budget", _of_context),
    "recall": ("memfold.recall", "query", _of_hits),
}
"""By method: the span's name, the method's first parameter, and what counts that argument and the result."""


def traced(method: Method) -> Method:
    """It goes around the whole call, not in the operation, which never learns of a timeout or a cancellation."""
    name, parameter, counts = _SPANS[method.__name__]

    def first_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, tuple[Any, ...]]:
        """The first argument, which can then be read twice, and `args` with it."""
        given = args[0] if args else kwargs.get(parameter)
        if isinstance(given, Iterator):
            given = list(given)
            if not args:
                kwargs[parameter] = given
        return given, (given, *args[1:]) if args else ()

    @wraps(method)
    def blocking(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if traces.tracer() is None:
            return method(self, *args, **kwargs)
        with traces.span(name, {}) as add:
            given, args = first_of(args, kwargs)
            result = method(self, *args, **kwargs)
            add(lambda: counts(self._store.count, given, result))
            return result

    @wraps(method)
    async def awaitable(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if traces.tracer() is None:
            return await method(self, *args, **kwargs)
        with traces.span(name, {}) as add:
            given, args = first_of(args, kwargs)
            result = await method(self, *args, **kwargs)
            add(lambda: counts(self._store.count, given, result))
            return result

    return cast(Method, awaitable if iscoroutinefunction(method) else blocking)
