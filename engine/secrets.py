"""Masking of secrets and of private text, in a text or in an event."""

import json
import re
from bisect import bisect
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

from memfold.engine import codec, private_text, secret_patterns
from memfold.engine.events import PATTERNS, TIMEZONE, WORKERS_OWN, Event, Record, fingerprint
from memfold.engine.settings import Policy

MASK = "[REDACTED]"

_RULES = [(markers, re.compile(pattern)) for markers, pattern in secret_patterns.PATTERNS]
_COMMAND_RULES = [(markers, re.compile(pattern)) for markers, pattern in secret_patterns.OF_COMMANDS]
_QUOTED_OPTION = ('"-', "'-")
_WORDS = {marker for markers, _ in _RULES for marker in markers}
_ESCAPED_WORDS = {json.dumps(word)[1:-1] for word in _WORDS if not word.isascii()}
_MARKERS = sorted({*_QUOTED_OPTION, *_WORDS, *_ESCAPED_WORDS})
_ESCAPE = re.compile(r"(?i)(?<!\\)\\u((?!00[0-7]|d[89a-f])[0-9a-f]{4})")
"""Of a character that is neither ASCII nor half of a pair, so that JSON means the same without it."""
_PACKED_MARKERS = {marker.encode().decode("latin-1"): marker for marker in _MARKERS}
_SECRET_FIELD = re.compile(rf"(?i:.{{0,40}}{secret_patterns.NAMES})")
_PACKED_OPTION = re.compile(rb"(?s)-(?:(?<=[\xa2-\xbf].)|(?<=\xd9..))[A-Za-z-]")
"""A string that starts as an option does, by the bytes that MessagePack puts before one."""
_LIST_ITEM = re.compile(secret_patterns.LIST_ITEM)
_WRITTEN_LIST = re.compile(secret_patterns.WRITTEN_LIST)
_SHELL_SYNTAX = re.compile(r"""[\s"'`\\|;&()]""")
_PRIVATE = re.compile(rb"(?i)<private>")


def _hide(match: re.Match[str]) -> str:
    start, end = match.span("s")
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def _in_arguments(words: list[Any]) -> list[Any]:
    """An argument list, masked as the command line would be in which each of them is one word."""
    if not any(isinstance(word, str) and word.startswith("-") for word in words):
        return words
    plain = [_SHELL_SYNTAX.sub("_", word) if isinstance(word, str) and word else "_" for word in words]
    line, starts, masked = " ".join(plain), [0, *accumulate(len(word) + 1 for word in plain)], list(words)
    lower = line.lower()
    for markers, pattern in _COMMAND_RULES:
        for match in pattern.finditer(line) if any(map(lower.__contains__, markers)) else ():
            start = starts[index := bisect(starts, match.start("s")) - 1]
            # What lies wholly within a word, as in a script for `sh -c`, is masked as text.
            if match.start() <= start and isinstance(word := words[index], str) and word:
                masked[index] = word[: match.start("s") - start] + MASK
    return masked


def _hide_in_list(match: re.Match[str]) -> str:
    """The same for a list that is written out, as in a call's JSON arguments or in a program."""
    items = _LIST_ITEM.findall(match[0])
    quotes = [item[: 2 if item[0] == "\\" else item[0] in "\"'"] for item in items]
    words = _in_arguments([item[len(quote) : -len(quote)] for item, quote in zip(items, quotes, strict=True)])
    masked = (quote + word + quote or item for item, quote, word in zip(items, quotes, words, strict=True))
    return _LIST_ITEM.sub(lambda _: next(masked), match[0])


def without_private(data: Any) -> Any:
    """`data` less its private text. Its secrets stay."""
    return _map_text(private_text.without_in_prompt(data, MASK), lambda text, _: private_text.without(text, MASK))


class Masker:
    """One that is not `enabled` leaves secrets in. Private text always goes."""

    def __init__(self, patterns: tuple[str, ...] = (), enabled: bool = True) -> None:
        self._own = [re.compile(pattern) for pattern in patterns]
        self._enabled = enabled

    def text(self, text: str, field: str = "", markers: Sequence[str] = _MARKERS) -> str:
        """It is known to have no `markers` but these."""
        text = private_text.without(text, MASK)
        if not self._enabled:
            return text
        if field and _SECRET_FIELD.fullmatch(field) and len(text) >= 4 and not text.isdigit():
            return MASK
        lower = text.lower()
        if found := set(filter(lower.__contains__, markers)):
            if found & _ESCAPED_WORDS and (plain := _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)) != text:
                text = text if (hidden := self.text(plain)) == plain else hidden
            if not found.isdisjoint(_QUOTED_OPTION):
                text = _WRITTEN_LIST.sub(_hide_in_list, text)
            for needed, pattern in _RULES:
                if not found.isdisjoint(needed):
                    text = pattern.sub(_hide, text)
        for pattern in self._own:
            text = pattern.sub(MASK, text)
        return text

    def data(self, data: Any, payload: bytes) -> Any:
        """`data` with its secrets masked. Its packed form shows quickly when there can be none."""
        if _PRIVATE.search(payload):
            data = without_private(data)
        if not self._enabled:
            return data
        if codec.is_json(payload):  # It escapes what is not ASCII.
            return _map_text(data, self.text, _in_arguments)
        packed = payload.lower().decode("latin-1")
        markers = [_PACKED_MARKERS[each] for each in filter(packed.__contains__, _PACKED_MARKERS)]
        mask = partial(self.text, markers=markers)
        if _PACKED_OPTION.search(payload):
            return _map_text(data, mask, _in_arguments)
        return _map_text(data, mask) if markers or self._own else data


@lru_cache(maxsize=32)
def _masker(patterns: tuple[str, ...], enabled: bool) -> Masker:
    return Masker(patterns, enabled)


def masker(policy: Policy) -> Masker:
    return _masker(policy.redact_patterns, policy.redact != "off")


def before_storing(query: str, policy: Policy) -> str:
    """A question goes to the worker through Redis, and so into its files."""
    return masker(policy).text(query) if policy.redact == "all" else query


def masked(record: Record, policy: Policy) -> Event:
    """An event as projections see it. Settings, and what the worker logs, have none of a user's words."""
    event = record.open(readable=True)
    if record.kind in (PATTERNS, TIMEZONE) or (not record.session and record.id.startswith(WORKERS_OWN)):
        return event
    given = event.data
    event.data = masker(policy).data(given, record.payload)
    if event.meta:
        event.meta = masker(policy).data(event.meta, record.payload)
    if event.data is not given and event.data != given:
        event.hidden = fingerprint(*sorted(_words(given) - _words(event.data))).hex()
    return event


def _words(data: Any) -> set[str]:
    found: set[str] = set()

    def gather(text: str, _: str) -> str:
        found.update(word.rstrip(".,!?") for word in text.split())
        return text

    _map_text(data, gather)
    return found


def _map_text(
    data: Any, change: Callable[[str, str], str], relist: Callable[[Any], Any] = iter, field: str = ""
) -> Any:
    if isinstance(data, str):
        return change(data, field)
    if isinstance(data, dict):
        return {key: _map_text(value, change, relist, key) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_map_text(value, change, relist) for value in relist(data)]
    return data
