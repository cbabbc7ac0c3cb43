"""A request, the assistant's report on it, and a question that the user answered: each as one line."""

import re

from memfold.projections.reading.event import Reading
from memfold.projections.reading.quotes import Quote, Sentence
from memfold.projections.text.prose import lowered, sentences, substantial
from memfold.projections.text.terms import terms
from memfold.projections.work_state import excerpts

_REQUEST_CHARACTERS, _REPORT_CHARACTERS = 200, 220
_ENOUGH = 60
"""Characters of a report after which its lists are detail."""
_READ = 16
"""Sentences of a report."""
_SHORT_OBJECTION, _LONGEST_ANSWER = 32, 120

_OBJECTION = re.compile(r"(?i)(?:no|nope|not|wrong|actually|wait|undo|revert|again|still)\b|아니|不对|不是|いや|違")
_YES_OR_NO = re.compile(r"(?i)(?:yes|yeah|yep|yup|sure|ok|okay|no|nope)\b")
_GO_ON = re.compile(r"(?i)(?:please )?(?:go|do|continue|proceed|carry on|keep going|try|retry|resume|sounds|lgtm)\b")
_POINTS = re.compile(r"(?i)\b(?:it|this|that|these|those|them)\b")
_ASKS = re.compile(r"(?i)\b(?:(?:can|could|would) (?:you|we)|please|i(?:'d| would) like|i (?:want|need)|let's)\b")
_OFFER = re.compile(
    r"(?i)(?:(?:would you like|(?:do you )?want) me to|(?:should|shall) (?:i|we) (?:proceed|continue|go ahead|start))\b"
)
_CHOOSES = re.compile(r"(?i)\b(?:should|shall|prefer|(?:do|would) you (?:want|like|rather))\b")
_OPEN_CHOICE = re.compile(r"(?i)^(?:which|what|where|when|who|how)\b")

_NO_WORDS = re.compile(r"(?:</?[\w-]+>|\[[^\]]*\]|[^\w\[<])*+")
"""Only marks, empty tags, or what stands for an image."""
_PASTED_TITLE = re.compile(r"\s*#+ (?:\w+: )?(.{1,120})$", re.M)
"""Of a pasted document, which says more than the "Implement this plan:" before it."""
_HEADING = re.compile(r"(?m)^[ \t]*(?:#+ .*|\*\*[^*\n]*[^*\n.!?]\*\*:?)[ \t]*$")
_BEFORE_A_BLOCK = re.compile(r"(?m)^.*:\**(?=\s*\n[ \t]*(?:```|\||>))")
_BULLET = re.compile(r"^[-•✓✔✅☑\ufe0f]+ +")
_NARRATION = re.compile(r"\b(?:let me(?! know)|let's|i'll|i will|i need to|i'm going to|now i|i can now|i now)\b")
_ANNOUNCES = re.compile(r"(?i)\b(?:here(?:'s| is| are)|the following|as follows)\b")
_PAST = re.compile(r"[a-z]{2}ed\b")
_COUNT_OR_HASH = re.compile(r"(?<=[ (])(?:\d+(?= [a-z])|`?(?=[a-f]*\d)[0-9a-f]{7,40}\b`?)")
_STATUS = frozenset(
    terms(
        """all both everything now fully successfully done complete implementation implemented verified finished fix
        fixed resolved addressed work works change changes made summary plan task issue issues error errors test tests
        lint linting build check checks pass passing passed clean cleanly green file files modified key good clear
        look applied commit committed succeeded typecheck type hook pre ran two three four"""
    )
)
"""A sentence of these words and of numbers, such as "All 12 tests pass.", could close any report."""


def request(reading: Reading, apart: set[str]) -> tuple[str, tuple[Quote, ...]]:
    """What the user asks for, less the sentences with the ids `apart`. After a long preamble it goes on to the ask."""
    parts = [part for part in excerpts.telling(reading.sentences) if not _NO_WORDS.fullmatch(part.text)]
    parts = [part for part in parts if not excerpts.small_talk(part.text)] or (parts if len(parts) == 1 else [])
    parts = [part for part in parts if part.id not in apart]
    if (
        parts
        and (title := _PASTED_TITLE.match(reading.words.partition(parts[-1].text)[2]))
        and parts[-1].text.endswith(":")
    ):
        parts[-1] = Sentence(f"{parts[-1].text} {title[1].strip()}", parts[-1].id)
    line, named = excerpts.quoted_lead(parts, _REQUEST_CHARACTERS)
    ask = next((index for index, part in enumerate(parts) if _ASKS.search(part.text)), 0)
    if ask >= len(named) > 0:
        opening = parts[:1] if len(parts[0].text) + len(parts[ask].text) < _REQUEST_CHARACTERS else []
        return excerpts.quoted_lead(opening + parts[ask:], _REQUEST_CHARACTERS)
    return line, named


def goes_on(text: str) -> bool:
    """Whether a few words only let the work in hand go on, as "yes" and "do it" do."""
    return bool(_YES_OR_NO.match(text) or _GO_ON.match(text))


def says_what(line: str) -> bool:
    """Whether a request can be understood alone. "Fix lint errors" can, and "commit this" cannot."""
    if _POINTS.search(line):
        return substantial(line) and len(terms(_ASKS.sub("", line))) > 1
    return substantial(line) or (len(terms(line)) > 1 and not goes_on(line))


def objects(text: str, before: str) -> bool:
    """Whether a request takes back the answer `before`, and so does not start other work."""
    if not _OBJECTION.match(text):
        return False
    return len(text) < _SHORT_OBJECTION or len(set(terms(text[:300])).intersection(terms(before))) >= 2


def is_offer(question: str) -> bool:
    return bool(_OFFER.match(question))


def decides(question: str, answer: str) -> bool:
    """Whether the assistant's closing question put a choice, and the user's next words make it."""
    if not _CHOOSES.search(question) or excerpts.pleasantry(question):
        return False
    if len(answer) > _LONGEST_ANSWER or "?" in answer or "\n" in answer:
        return False
    if " or " in question:
        return not set(terms(question)).isdisjoint(terms(answer))
    if _OPEN_CHOICE.match(question):
        return not goes_on(answer) and (not substantial(answer) or not set(terms(question)).isdisjoint(terms(answer)))
    return bool(_YES_OR_NO.match(answer)) and not is_offer(question)


def narrates(text: str) -> bool:
    """Whether the assistant says what it is about to do."""
    return bool(_NARRATION.search(lowered(text)))


def report(reading: Reading) -> tuple[str, tuple[Quote, ...]]:
    """What the assistant says came of a request: its first sentences that tell something particular."""
    parts = [part for part in excerpts.telling(_running_text(reading)) if part.text[-1] not in "?？"]
    parts = [part for part in parts if not excerpts.pleasantry(part.text)] or parts
    parts = [part for part in parts if not narrates(part.text)]
    told: list[Sentence] = []
    for part in (part for part in parts if _is_particular(part.text)):
        introduces = part.text.endswith(":")
        if introduces and sum(len(each.text) for each in told) >= _ENOUGH:
            break
        if not (introduces and _ANNOUNCES.search(part.text)):
            told.append(part)
    status = [part for part in reading.sentences[:3] if "pass" in part.text and not narrates(part.text)]
    return excerpts.quoted_lead(told or parts or status, _REPORT_CHARACTERS)


def _is_particular(sentence: str) -> bool:
    return not _STATUS.issuperset(terms(_COUNT_OR_HASH.sub("", sentence)))


def _running_text(reading: Reading) -> list[Sentence]:
    """Less headings, and what only introduces code or a table. "I added it to `a.py`:" stands as a sentence."""
    start = reading.words[:4000]
    headings = set(sentences("\n".join(_HEADING.findall(start))))
    before_blocks = set(sentences("\n".join(_BEFORE_A_BLOCK.findall(start))))
    found = []
    for part in reading.sentences:
        text = _BULLET.sub("", part.text)
        if part.text in headings or not any(map(str.isalnum, text)):
            continue
        if not (part.text in before_blocks and text.endswith(":")):
            found.append(Sentence(text, part.id))
        elif _PAST.search(text) and substantial(text) and not _ANNOUNCES.search(text):
            found.append(Sentence(f"{text[:-1]}.", part.id))
    return found[:_READ]
