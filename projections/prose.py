"""Finding the sentences in what people and models write."""

import re

from memfold.engine.tokens import clip

_FENCE = re.compile(r"```.*?(?:```|\Z)", re.S)
# Harnesses wrap what they inject in tags with compound names: <system-reminder>, <environment_context>.
_INJECTED = re.compile(r"<([a-z]+(?:[-_][a-z]+)+)>.*?(?:</\1>|\Z)", re.S)
_WHOLE_ASIDE = re.compile(r"\[[^\]\n]*\]")
_MARKUP = re.compile(r"^[ \t]*(?:#+|[-*•+]|\d+[.)])[ \t]+(?:\[[ x]\] )?|\*\*|^[ \t]*[|>].*$|^[-=_─ ]{3,}$", re.M)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!vs\.)[ \t]+|(?<=[。！？])|\n+")
_SCANNED = 4000


def spoken(text: str) -> str:
    """What the user wrote, less what a harness put around it. Text that is all one tag of the user's own stays."""
    text = text[: 8 * _SCANNED]
    if "<" in text:
        text = _INJECTED.sub(lambda found: found[0] if _is_request(found[1]) else "", text)
    text = text.strip()
    return "" if _WHOLE_ASIDE.fullmatch(text) else text


def _is_request(tag: str) -> bool:
    return tag.endswith(("query", "request", "question", "task", "input", "prompt", "args"))


def sentences(text: str) -> list[str]:
    """Those of the start of `text`, without code blocks, tables, quotations and Markdown."""
    text = text[:_SCANNED]
    if "```" in text:
        text = _FENCE.sub("\n", text)
    return [sentence for part in _SENTENCE_END.split(_MARKUP.sub("", text)) if (sentence := part.strip())]


def substantial(text: str) -> bool:
    """More than a greeting or a "yes, go on"."""
    return text.count(" ") >= 3 or len(text.encode()) - len(text) >= 12


def lead(parts: list[str], limit: int) -> str:
    """The opening sentences, up to about `limit` characters, as one line."""
    line = ""
    for part in parts:
        if line and len(line) + len(part) > limit and (len(line) > limit // 3 and not line.endswith(":")):
            break
        line += part if not line else f" {part}" if line[-1] in ".!?:。！？" else f"; {part}"
        if len(line) >= limit:
            break
    return clip(line.rstrip(":"), limit)


def one_line(text: str, limit: int) -> str:
    return clip(" ".join(text[: 4 * limit].split()), limit)
