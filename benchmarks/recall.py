"""Retrieval recall and speed of `recall`, and what dedup merges. These are not figures of answer accuracy."""

import json
import lzma
import random
import re
import sqlite3
import statistics
import time
from datetime import UTC, datetime
from pathlib import Path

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


def _locomo(data: Data, label: str, **settings) -> None:
    y, ours, plain, spread = data.yardstick, [], [], []
    with fresh(**settings) as (memory, _):
        for number, (turns, questions) in enumerate(conversations(data)):
            load(scoped := memory.scoped(str(number)), turns)
            ours += y.recall_at_10(questions, searcher(scoped))
            plain += y.recall_at_10(questions, y.bm25(turns, False))
            spread += y.recall_at_10(questions, y.bm25(turns, True))
    ours, plain, spread = map(statistics.mean, (ours, plain, spread))
    print(f"LoCoMo recall@10, {label}: {ours:.1%} (BM25 {plain:.1%}, with neighbours {spread:.1%})")


def locomo(data: Data) -> None:
    _locomo(data, "no model")


def locomo_embedded(data: Data) -> None:
    _locomo(data, EMBEDDER, embedding_model=f"local:{EMBEDDER}", embed_messages=True)


def longmemeval(data: Data) -> None:
    """An evidence turn counts if its whole text is in the context."""
    y, budget, scores = data.yardstick, 2000, []
    with fresh() as (memory, _), lzma.open(data.folder / "longmemeval/s_sample.jsonl.xz") as file:
        for number, row in enumerate(map(json.loads, file)):
            scoped, turns, gold = memory.scoped(str(number)), [], []
            for place, (date, session) in enumerate(zip(row["haystack_dates"], row["haystack_sessions"], strict=True)):
                at = datetime.strptime(re.sub(r" \(\w+\)", "", date), "%Y/%m/%d %H:%M").replace(tzinfo=UTC)
                messages = [{"role": turn["role"], "content": turn["content"]} for turn in session]
                scoped.session(str(place)).extend(messages, at=at)
                turns += [{"id": len(turns) + i, "session": place, "message": m} for i, m in enumerate(messages)]
                gold += [turn["content"].strip() for turn in session if turn.get("has_answer")]
            scoped.sync(300)
            ranked, left = [], budget
            for id in y.bm25(turns, False)(row["question"]):
                if (price := y.cost([turns[id]["message"]])) <= left:
                    ranked.append(turns[id]["message"])
                    left -= price
            ours = scoped.session("question").context(budget, query=row["question"]).messages
            texts = ["\n".join(map(y.text, messages)) for messages in (ours, ranked)]
            if gold:
                scores.append((row["question_type"], *(sum(g in text for g in gold) / len(gold) for text in texts)))
    for label, wanted in (("all", None), ("knowledge updates", True), ("others", False)):
        rows = [row for row in scores if wanted in (None, row[0] == "knowledge-update")]
        ours, baseline = (statistics.mean(row[column] for row in rows) for column in (1, 2))
        print(f"LongMemEval evidence in {budget} tokens, {label} ({len(rows)}): {ours:.1%} (BM25 {baseline:.1%})")


def merged(memory: Memory, label: str, pairs: list[tuple[str, str]]) -> list[bool]:
    scopes = [memory.scoped(f"{label}-{number}") for number in range(len(pairs))]
    for scoped, pair in zip(scopes, pairs, strict=True):
        for text in pair:
            scoped.remember(text)
    return [len(scoped.facts()) == 1 for scoped in scopes]


def dedup(data: Data) -> None:
    rows = [row for name in ("klue_sts_ko", "nan_nli", "paws_wiki") for row in data.lines(f"pairs/{name}.jsonl")]
    written = (Path(__file__).parents[1] / "tests" / "restatements.txt").read_text("utf-8").splitlines()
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


def large_scope(data: Data) -> None:
    """100,000 events: LoCoMo's turns over and over. The baseline is a direct FTS5 query, less stop words."""
    y, samples = data.yardstick, conversations(data)
    messages = [turn["message"] for turns, _ in samples for turn in turns]
    messages = (messages * (100_000 // len(messages) + 1))[:100_000]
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
    print(f"recall p95 at 100,000 events: {ours / baseline:.2f} times plain FTS5")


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
    main(__doc__, locomo, locomo_embedded, longmemeval, dedup, korean, large_scope, crowd)
