"""Telling a speaker's own words from what was wrapped round them or pasted into them."""

import re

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
_QUOTED = re.compile(r'"[^"]{0,600}"|“[^“”]{0,600}”')
_OUTPUT = re.compile(
    r"(?i)\W{0,4}(?:\w{0,40}(?:error|exception)\b[:\[]|(?:warning|fatal|panic):|traceback \(|npm err)"
    r"|[$❯] |\S{1,200}:\d+:|\d{4}-\d\d-\d\d[ T]\d\d:|//"
)
_LETTER = re.compile(r"(?im)^(?:(?:from|subject): |dear \w|-{2,20} ?(?:forwarded|original) message)")
_LEAD_IN = re.compile(
    r"(?i)\b(?:translate|proofread|summari[sz]e|rewrite|rephrase|paraphrase|reply to|respond to|draft|says?|said|wrote"
    r"|reads|sent|errors?|warning|output|logs?|traceback|message|e-?mail|letter|review|comments?|feedback|text|article"
    r"|quote|following|(?:get|got|getting|see|seeing|fix|check|explain|edit|improve|read|at|of) (?:this|these)"
    r"|here(?:'s| is| are)|übersetze\w*|fehler\w*|schreibt|nachricht|folgende\w*|traduce|mensaje|correo|siguiente"
    r"|traduis\w*|corrige\w*|erreur|suivante?)\b|번역|요약|오류|에러|메일|翻[译譯訳]|总结|總結|报错|報錯|错误|錯誤|[邮郵]件"
)
_POINTER = re.compile(
    r"(?i)\b(?:(?:get|got|getting|see|seeing|fix|explain|translate|summari[sz]e|proofread|reply to|about|of) this"
    r"(?: \w+)?|this (?:error|mean)|(?:what's|what is) (?:this|wrong)|below|the following)\W*$"
)
# A statement's id is a hash of what follows these two, and stored withdrawals hold such ids. So they only grow.
_OPENERS = re.compile(
    r"(?i)(?:(?:and|but|so|also|oh|ok|okay|well|hey|hi|please|actually|by the way|btw|fyi|just so you know"
    r"|for the record|for (?:future )?reference|one more thing|these days|nowadays|lately|now|honestly|anyway"
    r"|personally|in general|generally|update|correction|heads.up|(?:\w+ )?(?:news|update(?=:| -))|on second thoughts?"
    r"|just a reminder(?: that)?|i(?:'ve)? changed my mind|important|change of plans?|as you know|yes|yeah|no(?=,)"
    r"|thanks|sorry|und|aber|bitte|übrigens|außerdem|y|pero|por favor|por cierto|además|bueno|ahora|et|mais|au fait"
    r"|s'il (?:te|vous) plaît|maintenant)\b[\s,:!—–-]*+){0,4}"
    r"(?P<politely>(?:can|could|would|will) you (?:please )?(?=remember that))?"
)
_REMEMBER = re.compile(
    r"(?i)(?:remember|(?:keep|bear) in mind|don'?t forget|make a note|note for (?:later|the future))"
    r"(?: that |: |,? (?=(?:my|our|i|we|always|never)\b))"
    r"|for (?:future )?reference[,:] (?=(?:the|my|our) [\w -]{1,40} (?:is|are) )"
    r"|merke? dir(?:, dass |[:,] )|recuerda que |(?:retiens|souviens-toi) que |[请請]?[记記]住[，：:, ]?"
)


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
    text = _QUOTED.sub(lambda found: ELIDED if len(found[0]) > 31 and found[0].count(" ") > 4 else found[0], text)
    own: list[str] = []
    for sentence in sentences(text):
        if _OUTPUT.match(sentence):
            continue
        if lead_in := _lead_in(sentence, text):
            return [*own, lead_in]
        own.append(sentence)
    return own


def to_remember(sentence: str) -> str:
    """What the sentence asks to have remembered, if it does: the part after "Oh, and remember that"."""
    plain = sentence.replace("’", "'").replace("\xa0", " ")
    openers = _OPENERS.match(plain)
    if not openers or (plain[-1] in "?？" and not openers["politely"]):
        return ""
    asked = _REMEMBER.match(plain, openers.end())
    return sentence[asked.end() :] if asked else ""


def _lead_in(sentence: str, text: str) -> str:
    """The part of `sentence` that announces someone else's words, if it does."""
    if colon := _COLON.search(sentence[:_LONGEST_LEAD_IN] + " "):
        head = sentence[: colon.end()]
        if _LEAD_IN.search(head) and not _REMEMBER.match(head):
            return head
    tail = sentence[-_LONGEST_LEAD_IN:]
    return sentence if f"{tail}\n" in text and _POINTER.search(tail) else ""
