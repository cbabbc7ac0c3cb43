"""Retrieval recall and speed of `recall`, and what dedup merges. These are not figures of answer accuracy."""

import json
import random
import re
import sqlite3
import statistics
import time
from collections import defaultdict
from pathlib import Path

import contexts
from corpus import Data, fresh, main

from memfold import Memory
from memfold.projections.text.dedup import exact
from memfold.worker.vectors import embed_locally

EMBEDDER = "Xenova/all-MiniLM-L6-v2"


def load(memory: Memory, turns: list[dict]) -> None:
    for turn in turns:
        memory.session(turn["session"]).append(turn["message"], id=turn["id"], at=turn["at"])
    memory.sync(900)


def searcher(memory: Memory):
    return lambda question: [hit.sources[0].id for hit in memory.recall(question, kind="event")]


def conversations(data: Data) -> list:
    return [data.yardstick.locomo(s) for s in json.loads((data.folder / "locomo/locomo5.json").read_text("utf-8"))]


def locomo(data: Data) -> None:
    y, ours, plain, spread = data.yardstick, [], [], []
    with fresh(**data.settings) as (memory, _):
        for number, (turns, questions) in enumerate(data.chosen(conversations(data))):
            load(scoped := memory.scoped(str(number)), turns)
            ours += y.recall_at_10(questions, searcher(scoped))
            plain += y.recall_at_10(questions, y.bm25(turns, False))
            spread += y.recall_at_10(questions, y.bm25(turns, True))
    ours, plain, spread = map(statistics.mean, (ours, plain, spread))
    print(f"LoCoMo recall@10: {ours:.1%} (BM25 {plain:.1%}, with neighbours {spread:.1%})")


def _haystacks(data: Data, name: str) -> None:
    """Each question is the turn and the query of a new session."""
    y, budget, scores = data.yardstick, 2000, defaultdict(list)
    for history in data.chosen(y.haystacks(data.folder / "haystacks" / f"{name}.jsonl.xz")):
        baseline = y.best_that_fit(history, budget)
        with fresh(**data.settings) as (memory, _):
            for session in history["sessions"]:
                memory.session(str(session["id"])).extend(session["messages"], at=session["at"])
            for number, asked in enumerate(history["questions"]):
                session, question = memory.session(f"question-{number}"), asked["question"]
                session.append({"role": "user", "content": question}, at=asked["at"])
                memory.sync(3600)
                both = session.context(budget, query=question).messages, baseline(question)
                for label in ("all", asked["type"]):
                    scores[label].append([y.evidence_share(asked, context) for context in both])
    for label, rows in sorted(scores.items()):
        ours, plain = map(statistics.mean, zip(*rows, strict=True))
        lead = (ours - plain) * len(rows)
        print(f"{name}, {label} ({len(rows)}): {ours:.1%} (BM25 {plain:.1%}, {lead:+.1f} questions)", flush=True)


def longmemeval_s(data: Data) -> None:
    _haystacks(data, "longmemeval_s")


def beam_100k(data: Data) -> None:
    _haystacks(data, "beam_100k")


def beam_500k(data: Data) -> None:
    _haystacks(data, "beam_500k")


def coding(data: Data) -> None:
    """Model-labelled questions. One counts if its answer stands in the text of the first five hits."""
    lines = Path(__file__).with_name("coding_questions.jsonl").read_text("utf-8").splitlines()
    found = defaultdict(list)
    with fresh(**data.settings) as (memory, _):
        for path, run in zip(sorted((data.folder / "claude_code_month").glob("*.jsonl")), data.coding(), strict=False):
            memory.session(path.stem).extend(run, at=f"{path.name[:10]}T12:00:00Z")
        memory.sync(3600)
        for row in map(json.loads, lines):
            shown = any(row["answer"].lower() in hit.text.lower() for hit in memory.recall(row["question"], 5))
            for label in ("all", row["said_by"]):
                found[label].append(shown)
    for label, shown in found.items():
        print(f"coding answers in the first five hits, {label}: {sum(shown)} of {len(shown)}")


def prefix(data: Data) -> None:
    contexts.prefix(data, recall=True)


def merged(memory: Memory, label: str, pairs: list[tuple[str, str]]) -> list[bool]:
    scopes = [memory.scoped(f"{label}-{number}") for number in range(len(pairs))]
    for scoped, pair in zip(scopes, pairs, strict=True):
        for text in pair:
            scoped.remember(text)
    return [len(scoped.facts()) == 1 for scoped in scopes]


def dedup(data: Data) -> None:
    rows = [row for name in ("klue_sts_ko", "nan_nli", "paws_wiki") for row in data.lines(f"pairs/{name}.jsonl")]
    written = (Path(__file__).parents[1] / "tests/projections/restatements.txt").read_text("utf-8").splitlines()
    sets = {label: [(row["a"], row["b"]) for row in rows if row["label"] == label] for label in ("keep", "merge")}
    sets["restated"] = [tuple(line.split(" | ")) for line in written if " | " in line]
    with fresh() as (memory, _):
        for label, pairs in sets.items():
            ours = statistics.mean(merged(memory, label, pairs))
            hashed = statistics.mean(exact(a) == exact(b) for a, b in pairs)
            sides = [embed_locally(EMBEDDER, list(side)) for side in zip(*pairs, strict=True)]
            cosine = statistics.mean(sum(map(float.__mul__, a, b)) >= 0.9 for a, b in zip(*sides, strict=True))
            print(f"{label} ({len(pairs)}): {ours:.1%} merged (exact hash {hashed:.1%}, cosine >= 0.9 {cosine:.1%})")


def korean(data: Data) -> None:
    rows = data.lines("pairs/klue_sts_ko.jsonl")
    with fresh() as (memory, _):
        for row in rows:
            memory.remember(row["b"])
        memory.sync()
        found = [
            row["b"] in [hit.text for hit in memory.recall(row["a"], 5)] for row in rows if row["label"] == "merge"
        ]
    print(f"Korean paraphrase in the top 5 of {len(rows)}: {sum(found)} of {len(found)}")


def _timed(search, questions: list[str]) -> list[float]:
    times = []
    for question in questions:
        started = time.perf_counter()
        search(question)
        times.append(time.perf_counter() - started)
    return times


def _p95(data: Data, events: int) -> float:
    """LoCoMo's turns over and over. The baseline is a direct FTS5 query, less stop words."""
    y, samples = data.yardstick, conversations(data)
    messages = [turn["message"] for turns, _ in samples for turn in turns]
    messages = (messages * (events // len(messages) + 1))[:events]
    questions = random.Random(0).sample([question for _, asked in samples for question, _ in asked], 300)
    db = sqlite3.connect(":memory:")
    db.execute("CREATE VIRTUAL TABLE plain USING fts5(text, tokenize='porter unicode61')")
    db.executemany("INSERT INTO plain VALUES (?)", [(y.text(message),) for message in messages])

    def plain(question: str) -> list:
        match = " OR ".join(f'"{word}"' for word in set(re.findall(r"\w+", question.lower())) - y.STOP)
        return db.execute("SELECT text FROM plain(?) ORDER BY rank LIMIT 10", [match]).fetchall()

    with fresh() as (memory, _):
        for start in range(0, len(messages), 200):
            memory.session(str(start)).extend(messages[start : start + 200])
        memory.sync(900)
        ours, baseline = (statistics.quantiles(_timed(s, questions), n=20)[-1] for s in (memory.recall, plain))
    print(f"recall p95 at {events:,} events: {ours / baseline:.2f} times plain FTS5")
    return ours


def large_scope(data: Data) -> None:
    events = data.most or 100_000
    small, large = _p95(data, events // 10), _p95(data, events)
    print(f"recall p95 grows {large / small:.2f} times with ten times the events")


def crowd(data: Data) -> None:
    (turns, asked), *others = conversations(data)
    noise, results = [turn["message"] for other, _ in others for turn in other], []
    with fresh() as (memory, _):
        load(memory, turns)
        for scopes in (0, 1000):
            for number in range(scopes):
                memory.scoped(f"other-{number}").session("s").extend(random.Random(number).sample(noise, 30))
            memory.sync(900)
            share = statistics.mean(data.yardstick.recall_at_10(asked, searcher(memory)))
            results.append((share, statistics.median(_timed(searcher(memory), [q for q, _ in asked] * 3))))
    (alone, quick), (among, slow) = results
    print(f"one scope alone {alone:.1%}, among 1,000 others {among:.1%}, in {slow / quick:.2f} times the time")


if __name__ == "__main__":
    main(
        __doc__,
        longmemeval_s,
        beam_100k,
        beam_500k,
        locomo,
        coding,
        prefix,
        contexts.archive,
        dedup,
        korean,
        large_scope,
        crowd,
    )
