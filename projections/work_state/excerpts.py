"""The part of a message that can stand as a line of a summary: whole sentences, and no greetings."""

import re

from memfold.engine.tokens import clip
from memfold.projections.reading.quotes import Quote, Sentence, locate

_STOPS = ".!?。！？"
_INTERJECTION = (
    r"(?:hi|hey|hello|dear|good (?:morning|afternoon|evening)|thanks|thank you|cheers|wow|woah|whoa|oh|aww?|hmm+|haha"
    r"|yes|yeah|yep|yup|ok|okay|sure|great|perfect|awesome|cool|nice|excellent|congrats|congratulations|absolutely"
    r"|interesting)"
)
# "Hey Mel, ", "Thanks, Mel! ", "Wow - ". After a comma, only a name with its own mark is taken for one.
_GREETING = re.compile(
    rf"(?:(?i:{_INTERJECTION})(?: there| again| so much| a lot)?(?:,? [A-Z][a-z]{{1,15}})?"
    r"(?:[,!.]++(?: |$)| [-–—] |$))++"
)
_PLEASANTRY = re.compile(
    r"(?i)(?:thank|you're (?:welcome|right|absolutely)|you are (?:welcome|right)|(?:great|perfect|sure|ok|done|good)\b"
    r"|excellent|certainly|glad\b|sorry\b|congrat|long time|how(?:'s| is| are| have) (?:it|you|things)"
    r"|what's (?:up|new)"
    r"|i (?:understand|apologi[sz]e|can help|totally agree|agree)|i hope|hope\b|let me know|if you|is there anything"
    r"|here's|here is|here are|summary|interesting|all (?:done|green|set|(?:\w+ )?tests)|both (?:tests )?pass"
    r"|(?:that|it)(?:'s| sounds| looks) (?:so |really )?(?:great|good|awesome|amazing|cool)|have a (?:great|good|nice)"
    r"|안녕|감사|고마|你好|您好|谢谢|こんにちは|ありがとう)"
)
_LONGEST_PLEASANTRY, _LONGEST_UNSPACED_PLEASANTRY = 70, 12
_OWN = re.compile(r"(?i)\b(?:i|my|we|our|please)\b|[\d`/]")
_CLAUSE_END = re.compile(r"[,;:] |[，；、]| [-–—] | \(| (?:because|but|so|which|while|since) ")
_OVERRUN = 1.5
"""How far past the limit a first sentence may run, rather than be cut."""
_HEADING_WORDS = 3


def pleasantry(sentence: str) -> bool:
    longest = _LONGEST_PLEASANTRY if sentence[:1].isascii() else _LONGEST_UNSPACED_PLEASANTRY
    return len(sentence) < longest and bool(_PLEASANTRY.match(sentence.replace("’", "'")))


def telling(sentences: list[Sentence]) -> list[Sentence]:
    """Less greetings, thanks and bare headings."""
    found = []
    for sentence in sentences:
        part = sentence.text
        if greeting := _GREETING.match(part):
            part = part[greeting.end() :]
            part = part[0].upper() + part[1:] if part.partition(" ")[0].replace("'", "").isalpha() else part
        heading = part.count(" ") < _HEADING_WORDS and part.istitle() and part.replace(" ", "").isalpha()
        if part and not heading and not (pleasantry(part) and not any(map(str.isdigit, part))):
            found.append(Sentence(part, sentence.id))
    return found


def small_talk(sentence: str) -> bool:
    """An exclamation that tells nothing of the speaker, such as "That cup is so cute!"."""
    return sentence.endswith("!") and sentence.isascii() and not _OWN.search(sentence)


def quoted_lead(sentences: list[Sentence], limit: int) -> tuple[str, tuple[Quote, ...]]:
    line = lead([sentence.text for sentence in sentences], limit)
    return line, locate(line, sentences)


def lead(parts: list[str], limit: int) -> str:
    """The opening sentences as one line of about `limit` characters, which ends where a sentence or a clause does."""
    taken: list[str] = []
    size = 0
    for part in parts:
        said = any(not each.endswith(":") for each in taken)
        if size + len(part) > limit and said:
            break
        if size + len(part) > limit * _OVERRUN:
            taken.append(_clauses(part, max(limit - size, limit // 2)))
            break
        taken.append(part)
        size += len(part) + 1
    while len(taken) > 1 and _dangles(taken[-1], taken[-2]):
        taken.pop()
    line = ""
    for part in taken:
        line += part if not line else f" {part}" if line[-1] in f"{_STOPS}:" else f"; {part}"
    return line.rstrip(":")


def _dangles(last: str, before: str) -> bool:
    """It introduces what is not there, as a heading does, or stops inside brackets."""
    heading = last[-1] not in _STOPS and last.count(" ") < _HEADING_WORDS and not before.endswith(":")
    return heading or last.endswith(":") or last.count("(") > last.count(")")


def _clauses(sentence: str, limit: int) -> str:
    """Its first clauses, marked as cut. With no clause of a useful length, its first words."""
    for end in reversed([found.start() for found in _CLAUSE_END.finditer(sentence, limit // 3, limit)]):
        head = sentence[:end]
        if head.count("(") <= head.count(")") and not head.count("`") % 2 and not head.count('"') % 2:
            return f"{head} …"
    return clip(sentence, limit)
