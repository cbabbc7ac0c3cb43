"""The model-written sentences in `sentences/`, as examples.

A line `## lasts rule` gives the labels of the lines below it, and `## nothing` gives none. In a line, `{a|b}` is either
wording, `{name}` is a slot of `slots.toml`, and `question => answer` is a reply. Each line is filled in several times,
and typed as people type: with an opener, with no capitals or apostrophes, or with a slip.
"""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from memfold.projections.reading import features

FOLDER = Path(__file__).with_name("sentences")
SLOTS = tomllib.loads((FOLDER / "slots.toml").read_text("utf-8"))
INNERMOST = re.compile(r"\{([^{}]*)\}")
ENDINGS = {"_": "a", "_s": "as", "_ed": "ed", "_ing": "ing"}
FILLINGS_FOR_A_CHOICE, MOST_FILLINGS = 6, 90


class Example(NamedTuple):
    text: str
    labels: frozenset[str]
    weight: float = 1
    question: str = ""
    written: bool = False
    """Only a written example is known to lack each label that it does not have."""


def filled(line: str, random: Random) -> str:
    while found := INNERMOST.search(line):
        choice = random.choice(SLOTS.get(found[1], found[1]).split("|"))
        line = line[: found.start()] + choice + line[found.end() :]
    return " ".join(line.replace(" '", "'").split())


def reworded(text: str, random: Random) -> str:
    """With others of the same shape for some of the words that have no class, so that the rest must decide."""

    def other(found: re.Match[str]) -> str:
        ending = ENDINGS.get(features.class_of(found[0].lower()))
        if ending is None or random.random() < 0.5:
            return found[0]
        return "".join(random.choices("bcfgkmptvz", k=5)) + ending

    return re.sub(r"(?<![\w'])[A-Za-z]{4,}(?![\w'])", other, text)


def typed(text: str, random: Random) -> str:
    """Letter case, apostrophes and a full stop are not varied, as the features leave them out."""
    if not text.isascii():
        return text
    if random.random() < 0.3:
        text = reworded(text, random)
    if random.random() < 0.2:
        text = filled("{opener}", random) + " " + text
    if text[-1].isalpha() and random.random() < 0.15:
        text += filled("{tail}", random)
    if len(text) > 20 and random.random() < 0.1:
        at = random.randrange(1, len(text) - 2)
        text = text[:at] + random.choice([text[at + 1] + text[at], text[at + 1]]) + text[at + 2 :]
    return text.replace(",", "") if random.random() < 0.15 else text


def examples() -> Iterator[Example]:
    for path in sorted(FOLDER.glob("*.txt")):
        labels = frozenset[str]()
        for line in path.read_text("utf-8").splitlines():
            if line.startswith("## "):
                labels = frozenset(line.split()[1:]) - {"nothing"}
            elif line and not line.startswith("#"):
                random = Random(line)  # So that a new line changes no other's examples.
                count = min(MOST_FILLINGS, FILLINGS_FOR_A_CHOICE * (1 + line.count("|") + line.count("{")))
                fillings = [filled(line, random).rpartition(" => ") for _ in range(count)]
                texts = sorted({(question, typed(said, random)) for question, _, said in fillings})
                weight = min(2, (20 / len(texts)) ** 0.5) * (1 if line.isascii() else 2)
                yield from (Example(said, labels, weight, question, written=True) for question, said in texts)
