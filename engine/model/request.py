"""What a model is asked, what answers it, and the ways in which that fails."""

from collections.abc import Callable
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from memfold.engine.tokens import estimate


class Request(Struct, frozen=True):
    """A worker sends it to the model that it is set to, whichever `model` names.

    `max_tokens` is for the answer alone. `schema_missed` says that the last reply to it was not in the schema.
    """

    model: str
    messages: list[dict[str, str]]
    schema: dict[str, Any]
    max_tokens: int
    schema_missed: bool = False

    @property
    def input_tokens(self) -> int:
        return sum(estimate(message["content"]) + 4 for message in self.messages)


class Model(Protocol):
    """Whatever answers requests. Several threads use it at once."""

    def most_tokens(self, request: Request) -> int:
        """What a call may cost, in and out. Raises `Overflow` if the request is known not to fit."""

    def complete(self, request: Request) -> tuple[str, tuple[int, int]]:
        """Make one call. Returns the answer and its input and output tokens, or raises a `ModelError`."""

    def learnt(self) -> list[str]:
        """How requests have had to be changed for it, in words for a person."""


Ask = Callable[[Request], str]
"""Returns the text of a complete reply, or raises one of the errors below."""


class ModelError(Exception):
    """`reason` never quotes a prompt or a reply, so it may be logged. `detail` may, and is never logged."""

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


class Adjusted(ModelError):
    """The call showed how this model must be asked. Ask again at once. It never reaches the caller of an `Ask`."""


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
