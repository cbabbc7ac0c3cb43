"""Masking of secrets. Each built-in pattern starts at a fixed marker and reads a bounded way on, so time is linear."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from memfold.engine import codec
from memfold.engine.events import PATTERNS, TIMEZONE, WORKERS_OWN, Event, Record, fingerprint
from memfold.engine.settings import Policy

MASK = "[REDACTED]"

_START = r"(?:(?<![A-Za-z0-9_-])|(?<=\\n))"
_NAMES = (
    r"(?:pass(?:word|wd|phrase)|_pass|_pwd|secret|token|(?:api|access|private|secret|account|signing)[_ -]?key)"
    r"(?:_(?:base|key|value))?"
)
_QUOTE = r"\\?[\"'`]?"
_IS = rf"{_QUOTE}\*{{0,2}}(?:[ \t]{{0,8}}[:=]\*{{0,2}}[ \t]{{0,16}}| is:? ){_QUOTE}"
_HAS_DIGIT = r"(?=[^\s\"'\\,;]{0,80}\d)"
# An ampersand belongs to the value unless it starts the next parameter of a URL.
_VALUE = r"(?:[^\s\"'`\\,;&()\[\]{}<>]|&(?!\w{1,30}=)){6,500}+"
_EASTERN = ("비밀번호", "비번", "패스워드", "密码", "密碼", "パスワード")

# Each pattern runs only on text that has one of its markers, in lower case. The group "s" is what is masked.
_PATTERNS = {
    ("-----begin",): (
        r"(?P<s>-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:[^-]++|-(?!----))*+-----END [A-Z ]{0,40}-----|(?:(?:\s|\\[nr])*+[A-Za-z0-9+/=]{16,}+)*+))"
    ),
    ("sk-", "k_live_", "k_test_", "whsec_", "glpat-", "xox", "pypi-", "ya29."): (
        _START + r"(?P<s>(?:sk-(?=[\w-]{0,60}[A-Z\d])|[sr]k_(?:live|test)_|whsec_|glpat-|xox[abeprs]-|pypi-Ag|ya29\.)"
        r"[A-Za-z0-9_-]{16,}+)"
    ),
    ("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "hf_", "npm_", "gsk_", "akia", "asia", "aiza"): (
        _START + r"(?P<s>(?:gh[porsu]|hf|npm|gsk)_[A-Za-z0-9]{20,}+|github_pat_\w{20,}+"
        r"|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{30,}+)"
    ),
    # The first part has only characters that _START cannot follow, or every "eyJ" in a long word would read to its end.
    ("eyj",): _START + r"(?P<s>eyJ[A-Za-z0-9_-]{8,}+\.[\w-]{8,}+\.[\w-]*+)",
    ("://",): r"://[^\s:/@\"'\\]{0,200}+:(?P<s>[^\s/\"'\\]{1,200})@",
    (
        "bearer ",
        "authorization",
    ): rf"(?i:\bbearer|authorization\W{{1,6}}(?:basic|token)) {_HAS_DIGIT}(?P<s>[\w.~+/=-]{{12,}}+)",
    ("passw", "passphrase", "_pass", "_pwd", "secret", "token", "key"): (
        rf"(?i:{_NAMES}{_IS}|--(?:api-key|password|secret|token) ){_HAS_DIGIT}(?!\d+\b|[$/.~])(?P<s>{_VALUE})(?![(\[])"
    ),
    ("passw",): r"(?:PASSWORD=|(?i:passw(?:or)?d)\\?[\"']? ?[:=] ?\\?[\"'])(?![$<{\[])(?P<s>[^\s\"'\\]{4,}+)",
    _EASTERN: (
        rf"(?:{'|'.join(_EASTERN)})[는은를을가도로是为為はを]?[ \t]{{0,4}}[:：=]?[ \t]{{0,4}}(?:{_QUOTE}|[「“])"
        r"(?=[!-~]{0,80}\d)(?P<s>(?:(?![\"'`\\,;()\[\]{}<>])[!-~]){4,500}+)"
    ),
}
_RULES = [(markers, re.compile(pattern)) for markers, pattern in _PATTERNS.items()]
_MARKERS = tuple({marker.encode().decode("latin-1") for markers in _PATTERNS for marker in markers})
_ANY_MARKER = re.compile("|".join(re.escape(marker) for markers in _PATTERNS for marker in markers))
# Up to this length, as most values of a listing are, one search is faster than a look for each marker.
_SHORT = 100
_SECRET_FIELD = re.compile(rf"(?i:.{{0,40}}{_NAMES})")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _hide(match: re.Match[str]) -> str:
    start, end = match.span("s")
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


class Masker:
    def __init__(self, patterns: tuple[str, ...] = (), enabled: bool = True) -> None:
        self._own = [re.compile(pattern) for pattern in patterns]
        self._enabled = enabled

    def text(self, text: str, field: str = "") -> str:
        if not self._enabled:
            return text
        if field and _SECRET_FIELD.fullmatch(field) and len(text) >= 4 and not text.isdigit():
            return MASK
        lower = text.lower()
        if len(lower) > _SHORT or _ANY_MARKER.search(lower):
            for markers, pattern in _RULES:
                if any(map(lower.__contains__, markers)):
                    text = pattern.sub(_hide, text)
        for pattern in self._own:
            text = pattern.sub(MASK, text)
        return text

    def data(self, data: Any, payload: bytes) -> Any:
        """`data` with its secrets masked. Its packed form shows quickly when there can be none."""
        blind = self._own or codec.is_json(payload)  # JSON escapes what is not ASCII.
        if self._enabled and (blind or any(map(payload.lower().decode("latin-1").__contains__, _MARKERS))):
            return _map_text(data, self.text)
        return data


@lru_cache(maxsize=32)
def _masker(patterns: tuple[str, ...], enabled: bool) -> Masker:
    return Masker(patterns, enabled)


def masker(policy: Policy) -> Masker:
    return _masker(policy.redact_patterns, policy.redact != "off")


def masked(record: Record, policy: Policy) -> Event:
    """An event as projections see it. Settings, and what the worker logs, have none of a user's words."""
    event = record.open()
    if record.kind in (PATTERNS, TIMEZONE) or (not record.session and record.id.startswith(WORKERS_OWN)):
        return event
    given = well_formed(event.data, record.payload)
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


def well_formed(data: Any, payload: bytes | None = None) -> Any:
    """`data` without lone surrogates, which neither SQLite nor a provider accepts."""
    if payload is not None and not codec.is_json(payload):
        return data
    mend = partial(_SURROGATE.sub, "\ufffd")
    return _map_text(data, lambda text, _: mend(text), mend)


def _map_text(data: Any, change: Callable[[str, str], str], rename: Callable[[str], str] = str, field: str = "") -> Any:
    if isinstance(data, str):
        return change(data, field)
    if isinstance(data, dict):
        return {rename(key): _map_text(value, change, rename, key) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_map_text(value, change, rename) for value in data]
    return data
