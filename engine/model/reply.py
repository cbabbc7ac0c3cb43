"""Reading a completion: the answer apart from the reasoning, and what its usage tells."""

import json
import re
from typing import Any

from msgspec import Struct

from memfold.engine.model.request import Failed
from memfold.engine.tokens import estimate

_THOUGHT = re.compile(r"\A(?:\s*<(think|thinking|thought)>.*?(?:</\1>|\Z)|(?!\s*[{`]).*?</think>)", re.DOTALL)
"""Some chat templates write the opening tag themselves, so the reply has only the closing one."""
_BROKE_OFF = ("error", "insufficient_system_resource")
_NEARLY = 0.9
_LEAST_SHARE = 0.5
"""No tokenizer makes less than this of the estimate, so a server that counts fewer has not read it all."""
_LEAST_KEPT = 250
"""No server keeps less of a prompt. A smaller count is a proxy's placeholder, or leaves out what was cached."""
_WINDOWS = [2**power for power in range(10, 18)]
_MARKERS = 5
"""A cut prompt fills a usual window or half of one, give or take this many of the template's tokens."""


class Reply(Struct, frozen=True):
    """A count is 0 if the server gave none. `output_tokens` includes the reasoning."""

    text: str
    refused: bool
    cut_off: bool
    input_tokens: int
    output_tokens: int
    reasoning_tokens: int

    def stopped_short_of(self, limit: int) -> bool:
        """It was cut off by something else than the limit that was asked for."""
        return self.cut_off and 0 < self.output_tokens < limit * _NEARLY

    def read_less_than(self, estimated: int) -> bool:
        """The server dropped part of the prompt, and answered as if it had not."""
        at_a_window = any(abs(self.input_tokens - window) <= _MARKERS for window in _WINDOWS)
        return _LEAST_KEPT <= self.input_tokens < estimated * (_NEARLY if at_a_window else _LEAST_SHARE)


def read(completion: Any) -> Reply:
    choice, usage = completion.choices[0], completion.usage
    if choice.finish_reason in _BROKE_OFF:
        raise Failed("the provider broke off its reply")
    message, cut_off = choice.message, choice.finish_reason == "length"
    content = str(message.content or "")
    thought = found[0] if (found := _THOUGHT.match(content)) else ""
    text = content[len(thought) :].strip()
    thought += str(getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or "")

    read, written = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    output = max(written, _count(usage, "total_tokens") - read)  # Gemini counts its reasoning in the total alone.
    reported = _count(getattr(usage, "completion_tokens_details", None), "reasoning_tokens")
    unseen = output if cut_off and not text else output - written
    reasoning = max(reported, unseen, estimate(thought) if thought else 0)
    refused = bool(getattr(message, "refusal", None)) or choice.finish_reason == "content_filter"
    return Reply(object_in(text), refused, cut_off, read, output, reasoning)


def _count(usage: Any, name: str) -> int:
    return int(getattr(usage, name, 0) or 0)


def object_in(text: str) -> str:
    """A model that is not held to the schema may put a fence or a sentence around its JSON."""
    start = max(text.find("{"), 0)
    try:
        return text[start : json.JSONDecoder().raw_decode(text, start)[1]]
    except (ValueError, RecursionError):
        return text
