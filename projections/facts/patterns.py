"""Facts that can be told from a user's words with no model. Few patterns, so that what they find can be trusted."""

import re
from collections.abc import Iterator

from memfold.projections.text.prose import Cues, sentences, spoken

_LONGEST_MESSAGE = 1500
# As for any other name. The speaker is repeated in every fact of a message, so its length counts many times.
_LONGEST_SPEAKER = 256
_CUE = Cues("remember|always|never|now on|future|prefer|decided|my|i live|항상|절대|앞으로|이름은|记住|以后|我叫")
_UNSURE = re.compile(r"(?i)\b(?:maybe|might|perhaps|if|whether|i think|not sure|for now|this time|today)\b|[\"“]")
# Each has the shape that its value must have: "my email is bouncing" must not replace an address.
_ATTRIBUTES = {
    "name": r"(?-i:[^\W\da-z])",
    "birthday|phone number|address|user ?id": r".{0,30}\d",
    "time ?zone": r"(?:\w+/\w|(?-i:[A-Z]{2}))",
    "e-?mail(?: address)?": r"\S+@",
    r"favou?rite \w+": r"(?!not\b|\w+(?:ing|ed)\b)(?:\S+ ){0,3}\S+$",
}
_PATTERNS = [
    (kind, re.compile(rf"\A{pattern}", re.I))
    for kind, pattern in (
        ("fact", r"(?:please )?remember(?: that|:) (?P<text>.+)"),
        ("rule", r"(?:from now on|in (?:the )?future),? .+"),
        ("rule", r"(?:please |you (?:must|should) )?(?:always|never) (?!mind|\w+(?:ed|ing)\b|been|a\b|an\b|the\b|so\b)"
                 r"(?:use|run|write|ask|answer|reply|respond|call|send|push|commit|delete|deploy|include|add|keep|check"
                 r"|make|put|share|store|log|edit|touch|change|book|show|tell|give|merge|format|cite|mention)\b.+"),
        ("preference", r"i (?:always |generally |usually |strongly )?prefer .+"),
        ("decision", r"we(?:['’]ve| have)? decided (?:to|on|that) .+"),
        *(("fact", rf"my (?P<key>{name}) is (?={shape}).+") for name, shape in _ATTRIBUTES.items()),
        ("fact", r"i (?P<key>live) in (?:the )?(?-i:[^\W\da-z]).+"),
        ("rule", r"(?:앞으로는?|항상|절대로?) .+(?:세요|줘요?|마|십시오)\W*"),
        ("fact", r"(?:제|내) (?P<key>이름)은 .+"),
        ("fact", r"请?记住[，：:, ]?(?P<text>.+)"),
        ("rule", r"以后(?:请|都|不要).+"),
        ("fact", r"我(?P<key>叫)[^，。]{1,8}。?"),
    )
]  # fmt: skip


def find(text: str, speaker: str) -> Iterator[tuple[str, str, str | None]]:
    """Kind, text and key. A long message is likely to be a pasted document, and is passed over."""
    if len(text) > 4 * _LONGEST_MESSAGE or not _CUE(text.lower()) or len(text := spoken(text)) > _LONGEST_MESSAGE:
        return
    speaker = speaker[:_LONGEST_SPEAKER]
    for sentence in sentences(text):
        if len(sentence) > 240 or sentence[-1] in "?？:" or _UNSURE.search(sentence):
            continue
        for kind, pattern in _PATTERNS:
            if found := pattern.fullmatch(sentence):
                said, key = found.groupdict().get("text", sentence), found.groupdict().get("key")
                name = key and re.sub(r"[ -]", "", key.lower().replace("favour", "favor"))
                yield kind, f"{speaker}: {said}" if speaker else said, name and f"{speaker or 'user'}.{name}"
                break
