"""Cutting text and JSON data short, with a mark that says where the rest is."""

import json
import re
from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from memfold.engine import codec
from memfold.engine.codec import well_formed
from memfold.engine.formats.content import STRUCTURE, Item, kind_of
from memfold.engine.identifiers import identifiers

_MEDIA = {"image", "image_url", "input_image", "input_audio", "input_file", "document", "file", "audio", "video"}
_SEALED = {"thinking", "redacted_thinking"}
_SCANNED = 200_000
_TEXT_MARK = re.compile(r"\[…(\d{1,12}) characters of event ")
_MEDIA_MARK = re.compile(rf"\[(?:{'|'.join(sorted(_MEDIA))}) of event ")


def excerpt(text: str, limit: int, reference: str = "") -> str:
    """The start and end of `text`, about `limit` characters in all, with identifiers from what is left out."""
    if len(text) <= limit + 60:
        return text
    head, tail = text[: limit // 2], text[len(text) - limit // 5 :]
    # Half an identifier would read as a whole one.
    head = head.rpartition(" ")[0] if " " in head[-40:] else head
    tail = tail.partition(" ")[2] if " " in tail[:40] else tail
    left_out = text[len(head) : len(text) - len(tail)]
    names, room = [], limit * 3 // 10
    for name in identifiers(left_out[: min(_SCANNED, 40 * limit)]):
        if len(name) < room and name not in head and name not in tail:
            names.append(name)
            room -= len(name) + 1
    where = f" of event {reference}" if reference else ""
    mentions = f", with {' '.join(names)}" if names else ""
    return f"{head} […{len(left_out)} characters{where} omitted{mentions}…] {tail}"


def shorten(data: Any, limit: int, reference: str) -> Any:
    """`data` with each long text cut to about `limit` characters. Call ids stay, and JSON arguments stay JSON."""
    if isinstance(data, str):
        return excerpt(data, limit, reference)
    if isinstance(data, list):
        blocks = [block for block in data if not (isinstance(block, dict) and str(block.get("type")) in _SEALED)]
        if not any(isinstance(block, dict) and "type" in block for block in blocks):
            blocks = blocks[: max(3, limit // 40)]
        empty = [{"type": "text", "text": "[thinking omitted]"}] if data else []
        return [shorten(block, limit, reference) for block in blocks] or empty
    if not isinstance(data, dict):
        return data
    kind = str(data.get("type"))
    if kind in _MEDIA and len(codec.pack(data)) > limit + 200:
        plain = "input_text" if kind in ("input_image", "input_file") else "text"
        return {"type": plain, "text": f"[{kind} of event {reference} omitted]"}
    short = {}
    for key, value in data.items():
        if key in STRUCTURE or key == "name" or kind in _MEDIA:
            short[key] = value
        elif key == "arguments" and isinstance(value, str):
            short[key] = _shorten_arguments(value, limit, reference)
        elif key != "encrypted_content":
            short[key] = shorten(value, limit, reference)
    return short


def kept_keys(data: Any) -> int:
    """The keys that `shorten` keeps at any limit. Counting them is much faster than finding that they cannot fit."""
    if isinstance(data, list):
        typed = any(isinstance(block, dict) and "type" in block for block in data)
        return sum(map(kept_keys, data if typed else data[:3]))
    if not isinstance(data, dict) or str(data.get("type")) in _MEDIA | _SEALED:
        return 0
    return len(data) + sum(kept_keys(value) for value in data.values() if type(value) in (dict, list))


def _shorten_arguments(text: str, limit: int, reference: str) -> str:
    if len(text) <= limit + 60:
        return text
    short, room = text, 4 * limit + 400
    try:
        if kept_keys(arguments := json.loads(text)) <= room:
            # An escape such as \ud83d is harmless in the text, and a lone surrogate once it is decoded.
            short = well_formed(json.dumps(shorten(arguments, limit, reference), ensure_ascii=False))
    except (ValueError, RecursionError):
        short = text
    return short if len(short) <= room else json.dumps({"omitted": excerpt(text, limit, reference)})


def left_out(data: Any) -> tuple[int, int]:
    """How many characters, and how many images or files, the marks in shortened `data` stand for."""
    text = json.dumps(data, ensure_ascii=False)
    return sum(map(int, _TEXT_MARK.findall(text))), len(_MEDIA_MARK.findall(text))


def was_cut(data: Any) -> bool:
    return any(left_out(data))


def uncut(item: Item, known: Collection[str]) -> Item:
    """Less the fields that were cut and are not `known` to bear it."""
    return {key: value for key, value in item.items() if key in known or not was_cut(value)}


class Cut(Struct):
    """One shortening of the event `reference`: texts to about `limit` characters, and its first `media` kept."""

    limit: int
    reference: str
    media: int = 0

    def data(self, value: Any) -> Any:
        return shorten(value, self.limit, self.reference)

    def fields(self, item: Item, *keys: str) -> Item:
        """With those of the fields cut that hold text."""
        return item | {key: self.data(item[key]) for key in keys if isinstance(item.get(key), str)}

    def arguments(self, item: Item) -> Item:
        """With a call's `arguments` cut and still JSON, or its free `input`."""
        given = item.get("arguments")
        if isinstance(given, str):
            return item | {"arguments": _shorten_arguments(given, self.limit, self.reference)}
        return item | {key: self.data(item[key]) for key in ("arguments", "input") if key in item}

    def medium(self, part: Item, plain: str) -> Item:
        """An image or a file, or a part of the type `plain` in its place."""
        self.media -= 1
        if self.media >= 0:
            return part
        return {"type": plain, "text": f"[{kind_of(part)} of event {self.reference} omitted]"}

    def parts(self, item: Item, key: str, shortened: Callable[[Item, "Cut"], Item]) -> Item:
        if not isinstance(parts := item.get(key), list):
            return item
        return item | {key: [shortened(part, self) if isinstance(part, dict) else part for part in parts]}
