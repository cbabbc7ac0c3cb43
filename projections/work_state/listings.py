"""The identifiers in a tool's JSON, each with the field that holds it and a few words on what it names."""

import json
import re
from functools import lru_cache
from typing import Any

import msgspec

from memfold.engine.identifiers import identifiers

Listed = dict[str, tuple[str, str]]
"""The label and the description of each identifier."""

_SCANNED = 32_000
_SCANNED_VALUE = 6000
_DEEPEST = 8
_LONGEST_VALUE = 32
"""A longer one is prose, which may hold identifiers and describes nothing."""
_LONGEST_DESCRIPTION = 80
_LONGEST_LABEL = 30
_LEAST_NUMBER = 1000
_KEY_FIELD = re.compile(r"(?:^|_)(?i:id|number|code|sku|key|ref|uuid)$|[a-z](?:Id|ID|Number|Code)$")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_BRACKET = re.compile(r"[\[\]{}]")


def is_amount(name: str) -> bool:
    """A price or a measure, such as 249.01. It names nothing."""
    whole, _, fraction = name.partition(".")
    return whole.isdigit() and fraction.isdigit()


def read(text: str) -> Listed | None:
    """In order of first appearance. None if `text` is not JSON."""
    if not text.startswith(("{", "[")) or (data := _decode(text[:_SCANNED])) is None:
        return None
    found: Listed = {}
    _walk(data, "", "", "", found, _DEEPEST)
    return found


def _decode(text: str) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except ValueError:
            return _start_of(text)
    except (ValueError, RecursionError):
        return None


def _start_of(text: str) -> Any:
    """The whole objects at the start of a listing that was cut short."""
    try:
        json.loads(text)
        return None
    except json.JSONDecodeError as error:
        head = text[: text.rfind("}", 0, error.pos) + 1]
    closers = []
    for bracket in _BRACKET.findall(_STRING.sub("", head)):
        if bracket in "[{":
            closers.append("]" if bracket == "[" else "}")
        elif closers:
            closers.pop()
    # With nothing left open, it was not cut short: other text follows it.
    return msgspec.json.decode(head + "".join(reversed(closers))) if closers else None


def _walk(data: Any, field: str, key: str, title: str, found: Listed, depth: int) -> None:
    """`data` is under `field`, and filed under the identifier `key` if it has one. `title` is its parent's."""
    if not depth:
        return
    if type(data) is list:
        for item in data:
            _walk(item, field, "", title, found, depth - 1)
    elif type(data) is dict:
        _record(data, field, key, title, found, depth)
    elif type(data) in (str, int):
        for name in _names(str(data)[:_SCANNED_VALUE]):
            found.setdefault(name, (field, ""))


def _record(data: dict[str, Any], field: str, key: str, title: str, found: Listed, depth: int) -> None:
    own_title = data.get("name") or data.get("title")
    own_title = own_title[:_LONGEST_VALUE] if type(own_title) is str and own_title.isprintable() else ""
    title = own_title or title
    keys: dict[str, str] = {}
    for name, value in data.items():
        kind = type(value)
        if kind is str:
            if len(value) < 4 or value.isalpha():
                continue
        elif kind is dict or kind is list:
            if kind is dict and not name.replace("_", "").isalpha() and _names(name) == (name,):
                _walk(value, field, name, title, found, depth - 1)
            else:
                _walk(value, name[:_LONGEST_LABEL], "", title, found, depth - 1)
            continue
        elif kind is int and value >= _LEAST_NUMBER:
            value = str(value)
        else:
            continue
        for each in _names(value[:_SCANNED_VALUE]):
            label = field if name == "id" and field else name[:_LONGEST_LABEL]
            if each == value and (each == key or _is_key(name)):
                keys[each] = label
            if each not in found:
                found[each] = (label, own_title if each in keys else "")
    if keys and not key:
        # In "items", the "item_id" names the record, and any other key names something that the record refers to.
        singular = field.lower().removesuffix("s")
        key = next((name for name, label in keys.items() if label.lower().startswith(singular)), next(iter(keys)))
    if key:
        found[key] = (keys.get(key, field), _describe(data, title, keys))


@lru_cache(maxsize=256)
def _is_key(field: str) -> bool:
    return bool(_KEY_FIELD.search(field))


@lru_cache(maxsize=1024)
def _names(value: str) -> tuple[str, ...]:
    return tuple(name for name in identifiers(value) if not is_amount(name))


def _describes(value: str) -> bool:
    return len(value) <= _LONGEST_VALUE and value.isprintable() and value.count(":") < 2  # A timestamp tells little.


def _describe(data: dict[str, Any], title: str, keys: dict[str, str]) -> str:
    """Its title, its short values and those of its attributes, and last its first amount."""
    fields = list(data.items())
    if title:  # With no title, an inner object is more often an address or a tally than the thing's attributes.
        fields += [pair for value in data.values() if type(value) is dict for pair in value.items()]
    words, amount = [title], ""
    for name, value in fields:
        if value is False:
            words.append(f"not {name[:_LONGEST_LABEL]}")
        elif type(value) is float:
            amount = amount or repr(value)
        elif type(value) is str and value not in keys and _describes(value):
            words.append(value)
    text = ", ".join(dict.fromkeys(filter(None, words)))
    if len(text) > _LONGEST_DESCRIPTION:
        text = text[:_LONGEST_DESCRIPTION].rpartition(", ")[0]
    return ", ".join(filter(None, (text, amount)))
