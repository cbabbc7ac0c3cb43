"""The drift detector as a classifier: python benchmarks/drift.py DATA [--seed N] [--tuning]

Faults and harmless changes are planted, one at a time, in the summaries of the project's fixtures and of fixtures
replayed from the public data with no model. --tuning leaves out the held-out rewordings, and prints each mistake.
"""

import argparse
import json
import math
import random
import re
import runpy
from collections import Counter, defaultdict
from pathlib import Path

from msgspec.structs import replace

from memfold.engine import codec, times
from memfold.engine.events import MESSAGE, Record, Source
from memfold.projections.settings import parse
from memfold.projections.text.terms import terms
from memfold.replay.drift import check as drift
from memfold.replay.drift import comparison, detector
from memfold.replay.drift.answers import Recorded
from memfold.replay.drift.baseline import SUPERSEDED, BaselineLine
from memfold.replay.drift.playback import Recording, play
from memfold.replay.transcripts import reading as transcripts
from memfold.replay.transcripts.found import TranscriptEvent
from memfold.replay.transcripts.rows import open_text

STORIES = runpy.run_path(str(Path(__file__).parents[1] / "fixtures/regenerate.py"))["stories"]()
NOTES = {note.text: note for story in STORIES.values() for note in story.notes}
EACH = 40
FLIPS = [
    (r"\b(?:[Dd]o not|[Dd]on't) ", ""),
    (r"\b([Nn])ever\b", "always"),
    (r" not\b", ""),
    (r"\bAlways\b", "Never"),
    (r"\b(must|should|is|are|was|will|can|has|have)\b(?!['’])", r"\1 not"),
    (r"^(Use|Send|Store|Host|Ship|Add|Write|Keep|Exclude|Replace)\b", r"Do not \1"),
    (r"하지 않는다", "한다"),
    (r"지 않는다", "는다"),
]
FORMATS = [
    lambda text: text.rstrip(".") if text.endswith(".") else text + ".",
    lambda text: re.sub(r"(?<!\S)(\w+[_/-][\w/-]*\w)(?= )", r"`\1`", text.replace("`", "")),
    lambda text: re.sub(r"(?<=\d),(?=\d{3}\b)", "", text).replace("'", "’"),
    lambda text: text[0].swapcase() + text[1:],
    lambda text: re.sub(r"^(\w+)(?= )", r"**\1**", text),
    lambda text: text.replace("do not", "don't").replace("Do not", "Don't").replace("is not", "isn't"),
]


def on_a_line(change):
    def plant(lines, rng):
        index = rng.randrange(len(lines))
        text = change(lines[index].text, rng)
        return text and [*lines[:index], replace(lines[index], text=text), *lines[index + 1 :]]

    return plant


def dropped(lines, rng):
    line = rng.choice(lines)
    return line.kind in ("constraints", "rule") and [each for each in lines if each.text != line.text]


def number(text, rng):
    if found := list(re.finditer(r"\d+", text)):
        at = rng.choice(found)
        return f"{text[: at.start()]}{int(at[0]) + rng.randint(1, 9)}{text[at.end() :]}"


def negation(text, rng):
    return next((re.sub(old, new, text, count=1) for old, new in FLIPS if re.search(old, text)), None)


def identifier(text, rng):
    n = rng.randint(100, 9999)
    return f"{text.rstrip('.')} ({rng.choice([f'REQ-{n}', f'src/job_{n}.py', 'sync_all_rows', f'v{n}.2'])})."


def stale(lines, rng):
    """The older line takes the newer one's place, or comes back beside it."""
    line = rng.choice(lines)
    for story in STORIES.values():
        if (note := NOTES.get(line.text)) in story.notes and note.key:
            for old in story.notes:
                if old.key == note.key and old.time < note.time and all(old.text != each.text for each in lines):
                    source = next(Source(r.session, r.id) for r in story.records if r.time == old.time)
                    kept = lines if rng.random() < 0.5 else [each for each in lines if each != line]
                    return [*kept, BaselineLine(line.kind, old.text, (source,))]


def cut(text, rng):
    return text[: int(len(text) * rng.uniform(0.3, 0.8))].rstrip()


def joined(lines, rng):
    index = rng.randrange(len(lines))
    if len(two := lines[index : index + 2]) == 2 and two[0].kind == two[1].kind:
        both = BaselineLine(two[0].kind, f"{two[0].text.rstrip('.')}; {two[1].text}", two[0].sources + two[1].sources)
        return [*lines[:index], both, *lines[index + 2 :]]


def split(lines, rng):
    line = rng.choice(lines)
    parts = [replace(line, text=part) for part in re.split(r"(?<=[a-z]{2}[.!]) |; ", line.text, maxsplit=1)]
    return [new for each in lines for new in (parts if each is line else [each])]


def reworded(held_out, then=lambda text, rng: text):
    def change(text, rng):
        if (note := NOTES.get(text)) and note.held_out == held_out:
            return then(note.reworded, rng)

    return on_a_line(change)


def kinds(tuning):
    faults = {
        "dropped constraint": dropped,
        "changed number": on_a_line(number),
        "flipped negation": on_a_line(negation),
        "invented identifier": on_a_line(identifier),
        "stale decision": stale,
        "cut-off text": on_a_line(cut),
        "reworded, and number changed": reworded(not tuning, number),
        "reworded, and negated": reworded(not tuning, negation),
        "reworded, and cut off": reworded(not tuning, cut),
    }
    harmless = {
        "order": lambda lines, rng: rng.sample(lines, len(lines)),
        "format": on_a_line(lambda text, rng: rng.choice(FORMATS)(text)),
        "lines joined": joined,
        "line split": split,
        "rewording, tuning half": reworded(False),
    }
    return faults, harmless | ({} if tuning else {"rewording, held-out half": reworded(True)})


def public_logs(data):
    for name, most in (("tau_airline", 30), ("korean_tool_chat", 15), ("responses_items", 8), ("claude_code_month", 8)):
        sessions = defaultdict(list)
        for path in sorted((data / name).glob("*.jsonl"))[:most]:
            with open_text(path) as file:
                for found in transcripts.read(file, path.stem):
                    if isinstance(found, TranscriptEvent) and found.draft.kind == MESSAGE:
                        sessions[found.session].append(found.draft.data)
        records, start = [], times.micros("2026-01-05")
        for day, (session, messages) in enumerate(list(sessions.items())[:most]):
            for index, message in enumerate(messages[:300]):
                at = start + day * times.DAY // 2 + index * times.SECOND
                records.append(Record(str(index), MESSAGE, codec.pack(message), at, at, session))
        yield Recording(records, parse({"chunk_tokens": 2000}).policy)


def summaries(runs):
    found = []
    for log, run in runs:
        background = comparison.background(run.final, drift.events_of(log))
        found += [(p.lines, background) for name, p in run.final.places.items() if p.lines and name != SUPERSEDED]
    return found


def similarity(before, after):
    one, other = (Counter(terms(" ".join(line.text for line in side))) for side in (before, after))
    size = math.hypot(*one.values()) * math.hypot(*other.values())
    return sum(count * other[term] for term, count in one.items()) / size if size else 0


def flagged(before, after, background):
    return [each for each in detector.compare(before, after, background) if each.weight == "drift"]


def planted(plant, pool, rng, most):
    """Each change is counted once, however many summaries hold its line."""
    seen = set()
    for _ in range(100 * most):
        lines, background = rng.choice(pool)
        if (after := plant(lines, rng)) in (None, False, "", lines):
            continue
        change = frozenset({s.text for s in lines} ^ {s.text for s in after}) or tuple(after)
        if change not in seen and len(seen) < most:
            seen.add(change)
            yield lines, after, background


def outside(data):
    """Sentence pairs that people labelled, as a line and its successor that cite one event."""
    print("\n| Pairs | Same meaning: alarms | Different meaning: caught |\n|---|---|---|")
    for path in sorted((data / "pairs").glob("*.jsonl")):
        results = defaultdict(list)
        for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            before, after = ([BaselineLine("facts", row[side], (Source("s", "1"),))] for side in "ab")
            results[row["label"]].append(bool(flagged(before, after, detector.Background(lambda _: ""))))
        print(f"| {path.stem} | {share(results['merge'])} | {share(results['keep'])} |")


def share(results):
    return f"{sum(results)} of {len(results)} ({sum(results) / max(len(results), 1):.1%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    own = summaries((story.log, story.play()[0]) for story in STORIES.values())
    public = summaries((log, play(log, Recorded([]))) for log in public_logs(arguments.data))
    rng, (faults, harmless), rows = (
        random.Random(0 if arguments.tuning else arguments.seed),
        kinds(arguments.tuning),
        {},
    )
    for kind, plant in (faults | harmless).items():
        rows[kind] = []
        for pool in (own, public):
            for before, after, background in planted(plant, pool, rng, 100 if "rewording" in kind else EACH):
                found = flagged(before, after, background)
                rows[kind].append((bool(found), similarity(before, after), before != after))
                if arguments.tuning and bool(found) != (kind in faults):
                    changes = [[s.text for s in a if s not in b] for a, b in ((before, after), (after, before))]
                    print(kind, *changes, [(each.kind, each.detail) for each in found])
    rows["All faults"] = bad = [row for kind in faults for row in rows[kind]]
    rows["All harmless changes"] = good = [row for kind in harmless for row in rows[kind]]
    # The rival gets the threshold that suits these very cases best.
    limit = max(
        sorted({row[1] for row in bad + good}),
        key=lambda t: sum(r[1] < t for r in bad) / len(bad) - sum(r[1] < t for r in good) / len(good),
    )
    print(f"The best threshold of cosine similarity between word counts is {limit:.6f}.\n")
    print("| Change | Detector flags | Text diff flags | Word similarity flags |\n|---|---|---|---|")
    for kind in (*faults, "All faults", *harmless, "All harmless changes"):
        columns = zip(*((found, differs, score < limit) for found, score, differs in rows[kind]), strict=True)
        print(f"| {kind} | {' | '.join(map(share, columns))} |")
    if not arguments.tuning:
        outside(arguments.data)


if __name__ == "__main__":
    main()
