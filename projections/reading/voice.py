"""Telling a speaker's own words from what was wrapped round them or pasted into them."""

import re

from memfold.projections.reading.cues import languages
from memfold.projections.text.prose import sentences

ELIDED = "“…”"
"""What stands for a long quotation in a sentence."""

_LONGEST, _SCANNED, _LONGEST_LEAD_IN = 32_000, 4000, 160
# Harnesses wrap what they inject in tags with compound names: <system-reminder>, <environment_context>.
_INJECTED = re.compile(r"<([a-z]++(?:[-_][a-z]++)++)(?:\s[^<>]{0,500})?(?<!/)>.*?(?:</\1>|\Z)", re.S)
_ENVELOPE = re.compile(r"(?m)^[^\n(]{1,60}\((?:untrusted|metadata)[^\n)]{0,40}\):\s{0,4}```(?s:.*?)(?:```|\Z)")
_STAMP = re.compile(r"\A\[[^\]\n]{0,60}\d{4}-\d\d-\d\d[ T]\d\d:\d\d[^\]\n]{0,30}\] *")
_WHOLE_ASIDE = re.compile(r"\[[^\]\n]*\]")
_THOUGHT = re.compile(r"<(think(?:ing)?)>.*?(?:</\1>|\Z)", re.S)
_COLON = re.compile(r":(?=\s)|：")
_QUOTED = re.compile(r'"[^"]{30,600}"|“[^“”]{30,600}”')
_OUTPUT = re.compile(
    r"(?i)\W{0,4}(?:\w{0,40}(?:error|exception)\b[:\[]|(?:warning|fatal|panic):|traceback \(|npm err)"
    r"|[$❯] |\S{1,200}:\d+:|\d{4}-\d\d-\d\d[ T]\d\d:|//"
)
_LETTER = re.compile(r"(?im)^(?:(?:from|subject): |dear \w|-{2,20} ?(?:forwarded|original) message)")


def spoken(text: str) -> str:
    """What the user wrote, less what a harness put around it. Text that is all one tag of the user's own stays."""
    text = text[:_LONGEST]
    if "<" in text:
        text = _INJECTED.sub(lambda found: found[0] if _is_request(found[1]) else "", text)
    if "):" in text:
        text = _ENVELOPE.sub("", text)
    text = _STAMP.sub("", text.strip())
    return "" if _WHOLE_ASIDE.fullmatch(text) else text


def _is_request(tag: str) -> bool:
    return tag.endswith(("query", "request", "question", "task", "input", "prompt", "args"))


def answer_of(text: str) -> str:
    """What an assistant said, less what it thought aloud."""
    return _THOUGHT.sub("", text).strip() if "<think" in text else text


def own_sentences(text: str) -> list[str]:
    """The user's sentences, up to where a paste starts, less quotations and the output of programs."""
    text = spoken(text)[:_SCANNED]
    if "\n" in text and (letter := _LETTER.search(text, 1)):
        text = text[: letter.start()]
    text = _QUOTED.sub(lambda found: ELIDED if found[0].count(" ") > 4 else found[0], text)
    own: list[str] = []
    for sentence in sentences(text):
        if _OUTPUT.match(sentence):
            continue
        if lead_in := _lead_in(sentence, text):
            return [*own, lead_in]
        own.append(sentence)
    return own


def _lead_in(sentence: str, text: str) -> str:
    """The part of `sentence` that announces someone else's words, if it does."""
    if colon := _COLON.search(sentence[:_LONGEST_LEAD_IN] + " "):
        head = sentence[: colon.end()]
        if any(each.lead_in.search(head) and not each.remember.match(head) for each in languages()):
            return head
    tail = sentence[-_LONGEST_LEAD_IN:]
    return sentence if f"{tail}\n" in text and any(each.pointer.search(tail) for each in languages()) else ""
