"""Taking out what a user has wrapped in `<private>` and `</private>`."""

import re
from typing import Any

# A tag between backticks is being talked about.
_TAG = re.compile(r"(?i)(?<!`)<(/?)private>|<(/?)private>(?!`)")
_SENTENCE_ENDS = ("\n", ".", "!", "?", "。", "！", "？")


def without(text: str, mask: str, *, typed: bool = False) -> str:
    """Whole sentences go with no trace, and `mask` stands for a part of one, or for all of the text.

    In what a user `typed`, a tag that is never closed hides the rest. Programs print such tags for other reasons.
    """
    if "<" not in text or not (spans := _spans(text, typed)):
        return text
    kept, reached = [], 0
    for start, end, whole in spans:
        kept.append(before := text[reached:start])
        begins_sentence = not (said := before.rstrip(" \t")) or said.endswith(_SENTENCE_ENDS)
        kept.append("" if begins_sentence and whole else mask)
        reached = end
    return ("".join(kept) + text[reached:]).strip() or mask


def _spans(text: str, typed: bool) -> list[tuple[int, int, bool]]:
    """The outermost, each with whether a sentence ends with it."""
    opened: list[int] = []
    closed: list[tuple[int, int, bool]] = []
    for tag in _TAG.finditer(text):
        if not (tag[1] or tag[2]):
            opened.append(tag.start())
        elif opened:
            start = opened.pop()
            while closed and closed[-1][0] > start:
                closed.pop()
            ends = text[max(start, tag.start() - 8) : tag.start()].rstrip(" \t").endswith(_SENTENCE_ENDS)
            closed.append((start, tag.end(), ends or text[tag.end() : tag.end() + 1] in "\r\n"))
    if typed and opened:
        return [*(span for span in closed if span[0] < opened[0]), (opened[0], len(text), True)]
    return closed


def without_in_prompt(data: Any, mask: str) -> Any:
    """If `data` is a user's message, the same for what they typed in it."""
    if not (isinstance(data, dict) and data.get("role") == "user"):
        return data
    if isinstance(content := data.get("content"), str):
        return data | {"content": without(content, mask, typed=True)}
    if not isinstance(content, list):
        return data
    blocks = [
        block | {"text": without(block["text"], mask, typed=True)}
        if isinstance(block, dict) and isinstance(block.get("text"), str)
        else block
        for block in content
    ]
    return data | {"content": blocks}
