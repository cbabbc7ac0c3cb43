"""Examples from the public sets, labelled from what their authors marked. README.md beside this file credits them.

Only the tuning part of each is read. `benchmarks/statements.py` measures on the rest.
"""

import json
import lzma
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random

from written import Example

from memfold.engine.events import MESSAGE, Event
from memfold.projections.reading import features
from memfold.projections.reading.event import Reading

NOTHING = frozenset[str]()
TASTE = {"like", "loves", "prefers", "hates", "avoid"}
ONESELF = {"i", "am", "ive", "my", "we", "were", "our"}
PERSONAL = TASTE | {"vital", "ailment", "diet", "kin", "live", "role", "usually", "identity", "always", "never"}
PERSONAL |= {"works", "eat", "quit", "changed", "anymore"}
ONE_MEAL = {"this", "it", "passing", "thanks", "id", "would", "ask", "?", "want", "maybe"}
ASKING = {"?", "ask", "maybe", "think", "id", "you", "thanks"}
RESTRICTIONS = ("allergies", "diet_requirements", "ingredient_dislike", "cuisine_dislike")
VERBS = {"edit", "handle", "use", "git"}
RULE_STARTS = ("never", "never", "always", "always", "do not ever", "please never")


def rows(path: Path) -> list[dict]:
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file if line.strip()]


def turns(messages: list[dict]) -> Iterator[tuple[int, str, list[str]]]:
    """Of each of a user's messages: its index, the question before it, and its sentences as memfold finds them."""
    question = ""
    for index, message in enumerate(messages):
        reading = Reading(Event("e", MESSAGE, message, "s"))
        if reading.event.message.role == "user":
            yield index, question, [text for text in reading._texts if len(text) <= 400]
        question = reading.closing_question


def sentences(text: str) -> list[str]:
    return next(turns([{"role": "user", "content": text}]))[2]


def classes(text: str) -> set[str]:
    return set(map(features.class_of, features.words(text)))


def mentions(text: str, values: list[str]) -> bool:
    said = f" {' '.join(features.words(text))} "
    return any(f" {' '.join(features.words(value))} " in said for value in values)


def lasting(text: str, *more: str, weight: float = 1) -> Example:
    return Example(text, frozenset({"lasts", "preference" if classes(text) & TASTE else "fact", *more}), weight)


def passing(text: str, weight: float = 1) -> Iterator[Example]:
    """Nobody marked it. That says little of a sentence in which people speak of themselves, which is left out."""
    found = classes(text)
    if not (found & ONESELF and found & PERSONAL) or found & {"this", "?", "id", "would"}:
        yield Example(text, NOTHING, weight)


def no_answer(question: str, texts: list[str]) -> list[Example]:
    return [Example(text, NOTHING, 1, question) for text in texts[:1] if question]


def laps(folder: Path) -> Iterator[Example]:
    for person in rows(folder / "people" / "laps.jsonl.xz"):
        for session in person["sessions"] if "-train-" in person["id"] else ():
            given = session["preferences"]
            restrictions = [value for key in RESTRICTIONS for value in given.get(key, ())]
            restrictions = [value for value in restrictions if value in person["holds"]]
            others = [value for values in given.values() for value in values]
            for _, question, texts in turns(session["messages"]):
                for index, text in enumerate(texts):
                    found, restricts = classes(text), mentions(text, restrictions)
                    alone = bool(found & (ONESELF | TASTE | {"vital", "diet"}))
                    if question and index == 0:
                        yield Example(text, frozenset({"answers"} if restricts else ()), 1 + restricts, question)
                    if restricts and alone:
                        yield lasting(text, weight=2.5)
                        if found & ONE_MEAL and not found & {"vital", "hates", "dont", "not"}:
                            yield Example(text, NOTHING, 0.5)  # "A vegan dinner, please" counts both ways.
                    elif not mentions(text, others):
                        yield from passing(text, 0.5)
                    elif found & ONE_MEAL and not found & (TASTE - {"like"}):
                        yield from passing(text, 0.3)


def memora(folder: Path) -> Iterator[Example]:
    for person in rows(folder / "people" / "memora.jsonl.xz"):
        for number, session in enumerate(person["sessions"] if person["id"].startswith("monthly") else ()):
            details, taste = session["details"], session["type"] == "preference"
            if not taste and number % 3:
                continue  # Small talk would outnumber all else.
            for index, question, texts in turns(session["messages"]):
                yield from no_answer(question, texts) if not taste and index % 4 < 2 else ()
                for text in texts:
                    if index not in session["marked"]:
                        yield from passing(text, 0.4)
                    elif taste and mentions(text, [str(details["item"])]) and classes(text) & ONESELF:
                        changes = session["operation"] != "add"
                        yield Example(text, frozenset({"lasts", "preference", "changes" if changes else "lasts"}), 1.5)
                    elif session["type"] == "activity":
                        yield from passing(text, 0.3)


def personas(folder: Path) -> Iterator[Example]:
    return (lasting(row["text"]) for row in rows(folder / "people" / "personas.jsonl.xz")[::2])


def requests(folder: Path) -> Iterator[Example]:
    for row in rows(folder / "people" / "requests.jsonl.xz")[::2]:
        for text in sentences(row["text"]):
            yield from [Example(text, NOTHING)] if row["from"] == "clinc" else passing(text)
    for run in rows(folder / "tau_airline" / "runs.jsonl")[::4]:
        for _, question, texts in turns(run["messages"]):
            yield from no_answer(question, texts)
            yield from (example for text in texts for example in passing(text, 0.3))


def coding(folder: Path) -> Iterator[Example]:
    month = [
        [line["message"] for line in rows(path) if "message" in line and not line.get("isMeta")]
        for path in sorted((folder / "claude_code_month").glob("*.jsonl"))[::2]
    ]
    for messages in month + [run["messages"] for run in rows(folder / "one_repository" / "runs.jsonl.xz")[::2]]:
        for _, question, texts in turns(messages):
            yield from no_answer(question, texts)
            yield from (Example(text, NOTHING, 1.5 if len(texts) < 12 else 0.3) for text in texts)
        # An assistant's accounts of code read like the bug reports and reviews that users paste.
        told = [Reading(Event("e", MESSAGE, message, "s")) for message in messages if message["role"] == "assistant"]
        texts = [each.text for reading in told for each in reading.sentences if 40 < len(each.text) < 300]
        yield from (Example(text, NOTHING, 0.4) for text in texts[-60:])


def chats(folder: Path) -> Iterator[Example]:
    """The first histories are left for `benchmarks/holds.py`."""
    with lzma.open(folder / "haystacks" / "longmemeval_s.jsonl.xz") as file:
        for history in map(json.loads, islice(file, 10, 35)):
            for session in history["sessions"]:
                asked = [message for message in session["messages"] if message["role"] == "user"]
                for _, _, texts in turns(asked):
                    for text in texts[:6]:
                        if (found := classes(text)).isdisjoint(ONESELF) or found & ASKING:
                            yield from passing(text, 0.35)


def examples(folder: Path) -> list[Example]:
    sets = (laps, memora, personas, requests, coding, chats)
    found = list(dict.fromkeys(each for read in sets for each in read(folder)))
    return [*found, *as_rules(found)]


def as_rules(found: list[Example]) -> Iterator[Example]:
    """A rule from each short order, so that what requests are often about does not count against a rule."""
    for each in found:
        first, *rest = features.words(each.text) or ["?"]
        is_order = features.class_of(first) in VERBS and not first.endswith(("s", "ing", "ed"))
        if is_order and 1 < len(rest) < 12 and not (each.labels or each.question):
            for start in Random(each.text).sample(RULE_STARTS, 2):
                yield Example(f"{start} {each.text}", frozenset({"lasts", "rule"}))
