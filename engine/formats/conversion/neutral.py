"""What a message says in no provider's form. Reasoning and a provider's own tools have no place in it."""

import json
import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from memfold.engine.events import fingerprint
from memfold.engine.formats.content import Call, Item

_DATA_URL = re.compile(r"\Adata:([^;,]*+)[^,]*;base64,")


class Medium(Struct, frozen=True):
    """An "image", a "file" or "audio". `url` may be a data URL, and is empty if only one provider can find it."""

    kind: str
    url: str = ""
    name: str = ""

    @property
    def inline(self) -> tuple[str, str] | None:
        """Its media type and base64."""
        return (match[1].lower(), self.url[match.end() :]) if (match := _DATA_URL.match(self.url)) else None

    @property
    def note(self) -> str:
        """For a form that cannot carry it."""
        where = self.name if self.inline else self.name or self.url
        return f"[{self.kind}{where and ' '}{where} omitted: it cannot be sent in this form]"


Part = str | Medium
PartReader = Callable[[Any], list[Part]]


class Answer(Struct, frozen=True):
    id: str
    parts: list[Part]
    failed: bool = False


class NeutralMessage(Struct, frozen=True):
    """`role` is system, developer, user, assistant or tool."""

    role: str
    parts: list[Part] = []
    calls: tuple[Call, ...] = ()
    answers: tuple[Answer, ...] = ()


def words(parts: list[Part]) -> str:
    return "\n".join(part if isinstance(part, str) else part.note for part in parts)


def has_media(parts: list[Part]) -> bool:
    return any(isinstance(part, Medium) for part in parts)


def arguments(call: Call) -> Item:
    """As an object, which a function's arguments must be."""
    if isinstance(call.arguments, dict):
        return call.arguments
    return {} if call.arguments in (None, "") else {"input": call.arguments}


def arguments_text(call: Call) -> str:
    return json.dumps(arguments(call), ensure_ascii=False, separators=(",", ":"))


def tool_name(call: Call) -> str:
    """Every provider takes these characters, and this many."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "tool"


class CallIds:
    """Gives calls ids that are unique and match `valid`. Each depends on earlier ones alone."""

    def __init__(self, valid: str) -> None:
        self._valid, self._used = re.compile(valid), set[str]()
        self._open: dict[str, list[str]] = {}

    def call(self, given: object) -> str:
        id = str(given or "")
        new = id if self._valid.fullmatch(id) and id not in self._used else None
        new = new or f"call_{fingerprint(ascii(id), str(len(self._used))).hex()}"
        self._used.add(new)
        self._open.setdefault(id, []).append(new)
        return new

    def result(self, given: object) -> str:
        waiting = self._open.get(id := str(given or ""))
        return waiting.pop(0) if waiting else id
