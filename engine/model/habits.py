"""The form in which an endpoint takes a request, and how its refusals and replies correct that. There is no I/O here.

Each habit moves one way through a few values, so an endpoint that refuses everything is soon given up on.
"""

import json
import re
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.model.reply import Reply
from memfold.engine.model.request import Request

_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_completion_tokens")
"""The last is for an endpoint that seemed to ignore the first, and then refused the second."""
_REASONING_ROOMS = (8_000, 32_000)
"""Every call reserves its room from the daily budget, so a model gets the larger only when it has needed it."""
_BOUNDS = ("maxItems", "maxLength")
_UNDERCOUNT = 1.5
"""A small model's tokenizer and chat template can make this much more of a prompt than the estimate."""
_LEAST_LIMIT = 1000
"""A smaller number in a refusal is a status or a lower bound."""
_WINDOW = re.compile(r"context length (?:is|of) (?:only )?(\d+)")


class Habits(Struct, frozen=True):
    """They begin as OpenAI's. `window` is known only of an endpoint that counts the reply's limit against it."""

    store: bool = True
    format: Literal["schema", "unbounded schema", "object", "none"] = "schema"
    schema_in_prompt: bool = False
    limit_field: int = 0
    reasoning_room: int = 0
    most_output: int | None = None
    window: int | None = None

    def prompted(self, request: Request) -> Request:
        """With the schema at the end of its instructions, if the endpoint needs it there."""
        if not self.schema_in_prompt:
            return request
        first, *rest = request.messages
        schema = json.dumps(request.schema, separators=(",", ":"))
        content = f"{first['content']}\nReply with one JSON object and nothing else. Its JSON schema:\n{schema}"
        return replace(request, messages=[first | {"content": content}, *rest])

    def output_limit(self, request: Request) -> int:
        wanted = request.max_tokens + self.reasoning_room
        return min(wanted, self.most_output or wanted)

    def fields(self, request: Request) -> dict[str, Any]:
        """The request's fields besides the model and the messages."""
        fields: dict[str, Any] = {"store": False} if self.store else {}
        limit = self.output_limit(request)
        # With no limit the reply gets what is left of the window, which only the server can count.
        if not self.window or request.input_tokens * _UNDERCOUNT + limit <= self.window:
            fields[_LIMIT_FIELDS[self.limit_field]] = limit
        if self.format == "object":
            fields["response_format"] = {"type": "json_object"}
        elif self.format != "none":
            schema = request.schema if self.format == "schema" else _unbounded(request.schema)
            described = {"name": "summary", "strict": True, "schema": schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": described}
        return fields

    def after_refusal(self, request: Request, said: str) -> "Habits":
        """`said` is the error's body in lower case. The habits stay the same if it names nothing that can change."""
        if window := _WINDOW.search(said):
            counts_reply = re.search(r"completion|output|max_tokens", said)
            return replace(self, window=int(window[1])) if counts_reply and not self.window else self
        if self.store and re.search(r"\bstore\b", said):
            return replace(self, store=False)
        if re.search(r"max_?(completion_|output_?)?tokens", said):
            return self._after_refused_limit(self.output_limit(request), said)
        # Gemini often says no more than "invalid argument" of a schema whose bounds are too much for it.
        if self.format == "schema" and re.search(r"maxitems|maxlength|too many states|invalid argument", said):
            return replace(self, format="unbounded schema")
        if re.search(r"response_format|schema|json.mode|json_object|structured.output|grammar", said):
            return replace(
                self, format="none" if self.format in ("object", "none") else "object", schema_in_prompt=True
            )
        return self

    def _after_refused_limit(self, limit: int, said: str) -> "Habits":
        if re.search(r"unrecognized|unsupported|not supported|unknown|not permitted", said):
            return replace(self, limit_field=min(self.limit_field + 1, len(_LIMIT_FIELDS) - 1))
        allowed = [number for number in map(int, re.findall(r"\b\d{1,9}\b", said)) if _LEAST_LIMIT <= number < limit]
        return replace(self, most_output=max(allowed)) if allowed else self

    def after_reply(self, request: Request, reply: Reply) -> "Habits":
        habits, limit = self, self.output_limit(request)
        if not self.limit_field and (reply.output_tokens > limit or reply.stopped_short_of(limit)):
            habits = replace(habits, limit_field=1)  # It has not read the limit.
        crowded_out = reply.cut_off and reply.reasoning_tokens > self.reasoning_room
        if (reply.reasoning_tokens and not self.reasoning_room) or (crowded_out and not reply.stopped_short_of(limit)):
            larger = (room for room in _REASONING_ROOMS if room > self.reasoning_room)
            habits = replace(habits, reasoning_room=next(larger, self.reasoning_room))
        return habits

    def described(self) -> list[str]:
        """How they differ from OpenAI's."""
        differences = {
            "without `store`": not self.store,
            "without the schema's bounds": self.format == "unbounded schema",
            "with the schema in the prompt": self.schema_in_prompt,
            "with `max_tokens`": _LIMIT_FIELDS[self.limit_field] == "max_tokens",
            f"with {self.reasoning_room:,} tokens for reasoning": self.reasoning_room,
            f"with replies of at most {self.most_output or 0:,} tokens": self.most_output,
            f"in a window of {self.window or 0:,} tokens": self.window,
        }
        return [text for text, differs in differences.items() if differs]


def _unbounded(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return {key: _unbounded(value) for key, value in node.items() if key not in _BOUNDS}
