"""The token estimate against OpenAI's o200k vocabulary, beside the estimate of format 1. Needs tiktoken.

Logs come from the data folder. Other languages are the translated messages of the system's programs.
"""

import base64
import gettext
import random
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import corpus
import recall
import tiktoken

from memfold.engine.formats.messages import cost
from memfold.engine.tokens import estimate
from memfold.migrations.format_1 import tokens as format_1

LOCALES = Path("/usr/share/locale")
LANGUAGES = "ko ru hi pl fi de fr es it nl tr cs uk el ar he th ta vi ja zh_CN zh_TW"
SAMPLES = 150
SHORTEST = 100  # Characters. In a shorter text, one token more or less decides the ratio.


def translated(language: str) -> list[str]:
    """Four messages to a sample, and none with placeholders or options."""
    found = []
    for path in sorted((LOCALES / language).glob("LC_MESSAGES/*.mo")):
        if not path.name.startswith("iso_"):
            with path.open("rb") as file, suppress(ValueError, IndexError):
                found += [text for key, text in gettext.GNUTranslations(file)._catalog.items() if key]
    found = [" ".join(text.split()) for text in found if len(text.encode()) > 40 and not re.search("[%_<=/]|--", text)]
    random.Random(language).shuffle(found)
    return [" ".join(found[start : start + 4]) for start in range(0, min(len(found), 4 * SAMPLES), 4)]


def priced(runs: list[list[dict]]) -> list[str]:
    """Each message's text, as a context prices it."""
    texts: list[str] = []
    for run in runs:
        for message in run:
            cost(message, lambda text: texts.append(text) or 0)
    return [text for text in texts if len(text) >= SHORTEST]


def kinds(data: corpus.Data) -> Iterator[tuple[str, list[str]]]:
    chance = random.Random(0)
    yield "coding logs", priced(data.coding())
    yield "support logs", priced(data.support())
    yield "English chat", priced([[turn["message"] for turn in turns] for turns, _ in recall.conversations(data)])
    for language in LANGUAGES.split():
        yield language, translated(language)
    yield "base64", [base64.b64encode(chance.randbytes(chance.randrange(75, 900))).decode() for _ in range(SAMPLES)]
    yield "emoji", ["".join(map(chr, chance.choices(range(0x1F300, 0x1F650), k=30))) for _ in range(SAMPLES)]


def timed(count: Callable[[str], int], texts: list[str]) -> tuple[list[int], float]:
    start = time.process_time()
    return [count(text) for text in texts], time.process_time() - start


def accuracy(data: corpus.Data) -> None:
    vocabulary = tiktoken.get_encoding("o200k_base")
    print("kind          samples  real ÷ estimate: 5%, median, 95%  format 1's median  tokens and time ÷ format 1's")
    for kind, texts in kinds(data):
        texts = texts[slice(*corpus.HALVES[data.half])]
        if len(texts) < 2:
            print(f"{kind}: no samples", file=sys.stderr)
            continue
        real = [len(vocabulary.encode_ordinary(text)) for text in texts]
        (before, took_before), (now, took) = timed(format_1.estimate, texts), timed(estimate, texts)
        cuts = statistics.quantiles([r / n for r, n in zip(real, now, strict=True)], n=20)
        released = statistics.median(r / n for r, n in zip(real, before, strict=True))
        print(
            f"{kind:13} {len(texts):7} {cuts[0]:20.2f} {cuts[9]:6.2f} {cuts[-1]:5.2f} {released:18.2f}"
            f" {sum(now) / sum(before):16.2f} {took / took_before:5.1f}"
        )


if __name__ == "__main__":
    corpus.main(__doc__, accuracy)
