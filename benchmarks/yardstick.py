"""Measures and their baselines. Standard library only.

Messages are dicts in OpenAI chat, Responses or Anthropic form.
"""

import json
import lzma
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

Message = dict[str, Any]

PIECE = re.compile(r" ?[A-Z]?[a-z]{1,8}| ?[A-Z]{1,3}|[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,2}|\s{1,16}|.", re.S)
WORD = re.compile(r"[\w/#][\w./#-]{2,}\w", re.A)
STOP = set(
    """a an the of to in on at for with by from as and or but if is are was were be been being am do does did
    done has have had having what when where which who whom whose why how that this these those it its he she
    his her him they them their i me my you your we us our would could should will can may might s t about
    into than then there""".split()  # noqa: SIM905
)
NOT_CONTENT = {"role", "type", "id", "tool_call_id", "tool_use_id", "call_id", "signature"}


@lru_cache(maxsize=100_000)
def tokens(text: str) -> int:
    """An estimate: 0.96 to 1.17 times o200k_base on English chat, code, JSON and logs."""
    return round(sum(1 if p.isascii() else len(p.encode(errors="replace")) / 3 for p in PIECE.findall(text)))


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in NOT_CONTENT:
                yield from strings(item)
    elif isinstance(value, list):
        for item in value:
            yield from strings(item)
    elif isinstance(value, str):
        yield value


def text(message: Message) -> str:
    return "\n".join(strings(message))


def cost(messages: Iterable[Message]) -> int:
    return sum(tokens(text(m)) + 4 for m in messages)


def blocks(message: Message, kind: str) -> list[Message]:
    content = message.get("content")
    return [b for b in content if b.get("type") == kind] if isinstance(content, list) else []


def calls(message: Message) -> dict[str, Any]:
    """Arguments by call id."""
    if message.get("type") == "function_call":
        return {message["call_id"]: message["arguments"]}
    chat = {c["id"]: json.loads(c["function"]["arguments"] or "{}") for c in message.get("tool_calls") or []}
    return chat | {b["id"]: b["input"] for b in blocks(message, "tool_use")}


def results(message: Message) -> list[str]:
    """The ids of the calls that this message answers."""
    if message.get("type") == "function_call_output":
        return [message["call_id"]]
    if message.get("role") == "tool":
        return [message["tool_call_id"]]
    return [b["tool_use_id"] for b in blocks(message, "tool_result")]


def orphans(messages: list[Message]) -> int:
    """Tool results whose call is not before them, and calls still unanswered when the user speaks again."""
    made: set[str] = set()
    waiting: set[str] = set()
    count = 0
    for message in messages:
        answered = results(message)
        count += sum(r not in made for r in answered)
        if message.get("role") == "user" and not answered:
            count += len(waiting)
            waiting.clear()
        made |= calls(message).keys()
        waiting = (waiting - set(answered)) | calls(message).keys()
    return count


def needed(message: Message, history: str) -> set[str]:
    """Identifiers (ids, paths, dates) in a call's short arguments that the history had shown."""
    short = (s for s in strings(list(calls(message).values())) if len(s) <= 200)
    return {w for s in short for w in WORD.findall(s) if re.search(r"[\d/_.]", w) and w in history}


def working_set_recall(run: list[Message], context_before: Callable[[int], list[Message]]) -> tuple[int, int]:
    """(found, needed): was what each real next tool call used still in the context before it?"""
    found = total = 0
    history = ""
    for step, message in enumerate(run):
        if want := needed(message, history):
            shown = "\n".join(map(text, context_before(step)))
            found += sum(w in shown for w in want)
            total += len(want)
        history += "\n" + text(message)
    return found, total


def prefix_share(contexts: list[list[Message]]) -> float:
    """The share of tokens that a provider's prompt cache could serve: whole messages unchanged at the front."""
    cached = sum(
        cost(now for now, _ in takewhile(lambda pair: pair[0] == pair[1], zip(current, last, strict=False)))
        for last, current in pairwise(contexts)
    )
    return cached / sum(map(cost, contexts[1:]))


def newest_that_fit(history: list[Message], budget: int) -> list[Message]:
    """The baseline: a sliding window."""
    start = len(history)
    while start and (budget := budget - cost([history[start - 1]])) >= 0:
        start -= 1
    return history[start:]


def chat_runs(lines: Iterable[str]) -> Iterator[list[Message]]:
    """Runs from {"messages": [...]} lines, less their system prompts."""
    for line in lines:
        yield [m for m in json.loads(line)["messages"] if m.get("role") != "system"]


def claude_code_run(lines: Iterable[str]) -> list[Message]:
    rows = (json.loads(line) for line in lines if line.strip())
    return [
        {"role": r["type"], "content": r["message"]["content"]}
        for r in rows
        if r.get("type") in ("user", "assistant") and not r.get("isSidechain")
    ]


def locomo(sample: dict[str, Any]) -> tuple[list[dict[str, Any]], list[tuple[str, set[str]]]]:
    """Turns, and the questions of categories 1 to 4 with the ids of their evidence turns."""
    talk, turns = sample["conversation"], []
    for n in sorted(int(k[8:]) for k in talk if re.fullmatch(r"session_\d+", k)):
        at = datetime.strptime(talk[f"session_{n}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        for turn in talk[f"session_{n}"]:
            image = f" [image: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
            message = {"role": "user", "name": turn["speaker"], "content": turn["text"] + image}
            turns.append({"id": turn["dia_id"], "session": f"s{n}", "at": at, "message": message})
    known, questions = {t["id"] for t in turns}, []
    for qa in sample["qa"]:
        cited = re.findall(r"D:?(\d+):(\d+)", " ".join(qa.get("evidence", [])))
        if qa["category"] <= 4 and (gold := {f"D{int(a)}:{int(b)}" for a, b in cited} & known):
            questions.append((qa["question"], gold))
    return turns, questions


def bm25(turns: list[dict[str, Any]], spread: bool) -> Callable[[str], list[str]]:
    """The search baseline. With spread, a turn lends half its score to its neighbours, a quarter to theirs."""
    db = sqlite3.connect(":memory:")
    db.execute("CREATE VIRTUAL TABLE f USING fts5(t, tokenize='porter unicode61')")
    db.executemany("INSERT INTO f(rowid, t) VALUES (?, ?)", enumerate(text(t["message"]) for t in turns))

    def search(question: str) -> list[str]:
        match = " OR ".join(f'"{w}"' for w in sorted(set(re.findall(r"\w+", question.lower())) - STOP))
        scores: dict[int, float] = defaultdict(float)
        for i, score in db.execute("SELECT rowid, -rank FROM f(?) ORDER BY rank LIMIT 100", [match or '""']):
            for j in range(i - 2, i + 3) if spread else [i]:
                if 0 <= j < len(turns) and turns[j]["session"] == turns[i]["session"]:
                    scores[j] += score * 0.5 ** abs(i - j)
        return [turns[j]["id"] for j in sorted(scores, key=lambda j: (-scores[j], j))]

    return search


def recall_at_10(questions: list[tuple[str, set[str]]], search: Callable[[str], list[str]]) -> list[float]:
    """For each question, the share of its evidence turns among the first ten event ids returned."""
    return [len(gold & set(search(question)[:10])) / len(gold) for question, gold in questions]


def said(words: str) -> str:
    """Text as it is compared: letters and digits alone, so that spacing and markup do not matter."""
    return " ".join(re.findall(r"[^\W_]+", words.lower()))


def haystacks(path: Path) -> Iterator[dict[str, Any]]:
    """Each has `sessions` (id, at, messages) and `questions` (type, question, at, evidence)."""
    with lzma.open(path) as file:
        yield from map(json.loads, file)


def evidence_share(question: dict[str, Any], context: list[Message]) -> float:
    """The share of a question's evidence sentences that stand whole in a context. It is not answer accuracy."""
    shown = said("\n".join(map(text, context)))
    return sum(said(sentence) in shown for sentence in question["evidence"]) / len(question["evidence"])


def best_that_fit(haystack: dict[str, Any], budget: int) -> Callable[[str], list[Message]]:
    """The baseline for a context with a query: BM25's best whole turns, as many as fit."""
    messages = [(s["id"], m) for s in haystack["sessions"] for m in s["messages"]]
    search = bm25([{"id": i, "session": s, "message": m} for i, (s, m) in enumerate(messages)], spread=False)

    def context(question: str) -> list[Message]:
        chosen, left = [], budget
        for _, message in map(messages.__getitem__, search(question)):
            if (price := cost([message])) <= left:
                chosen.append(message)
                left -= price
        return chosen

    return context


def standing_sessions(items: list[dict[str, Any]]) -> Iterator[tuple[str, str, list[Message]]]:
    """Name, time and messages. Each statement is a session of its own; a change comes a week after what it changes."""
    for step, day in enumerate(("2025-12-01", "2025-12-08")):
        for n, item in enumerate(items):
            if step < len(item["say"]):
                words, role = item["say"][step], item.get("role", "user")
                call = {"id": "c", "type": "function", "function": {"name": "fetch_page", "arguments": "{}"}}
                asked = {"role": "user", "content": "What does it say?"}
                before = {
                    "user": [],
                    "assistant": [asked],
                    "tool": [asked, {"role": "assistant", "tool_calls": [call]}],
                }
                message = {"role": role, "content": words} | ({"tool_call_id": "c"} if role == "tool" else {})
                reply = {"role": "assistant", "content": "All right."}
                yield f"said-{step}-{n}", f"{day}T10:{n:02}:00Z", [*before[role], message, reply]


def standing(items: list[dict[str, Any]], context: list[Message], facts: list[str]) -> dict[str, tuple[int, int]]:
    """(count, of): what holds and is shown; what ended yet is a current fact or is shown alone; what never held."""
    shown, current = said("\n".join(map(text, context))), said("\n".join(facts))
    holds = [said(item["holds"]) in shown for item in items if "holds" in item]
    changes = [
        (said(item["gone"]), "holds" in item and said(item["holds"]) in shown) for item in items if "gone" in item
    ]
    stale = [old in current or (old in shown and not corrected) for old, corrected in changes]
    junk = [said(item["never"]) in f"{shown} {current}" for item in items if "never" in item]
    return {name: (sum(found), len(found)) for name, found in (("holds", holds), ("stale", stale), ("junk", junk))}


def kept(person: dict[str, Any], shown: Iterable[str]) -> list[bool]:
    """For each value that holds for a person of `data/people`, whether the texts (facts, or a context) have it."""
    words = f" {said(' '.join(shown))} "
    return [f" {said(value)} " in words for value in person["holds"]]


def stale(person: dict[str, Any], context: list[Message]) -> list[bool]:
    """For each sentence that the person took back, whether a context has it without the one that did so."""
    shown = said("\n".join(map(text, context)))
    return [said(old) in shown and said(new) not in shown for old, new in person["changes"]]
