"""Which of people's sentences become facts with no model, on the parts of the sets that training leaves out.

python benchmarks/statements.py DATA
"""

import time
from pathlib import Path

from corpus import Data, fresh, main
from holds import first_context, load

from memfold.engine.events import MESSAGE, Event
from memfold.projections.reading.classifier import KINDS
from memfold.projections.reading.event import Reading


def read(message) -> Reading:
    return Reading(
        Event("e", MESSAGE, {"role": "user", "content": message} if isinstance(message, str) else message, "s")
    )


def lasting(reading: Reading) -> list:
    return [each for each in reading.statements if each.reach == "scope" and each.kind in KINDS]


def share(found: list[bool]) -> str:
    return f"{sum(found)} of {len(found)} ({sum(found) / max(1, len(found)):.1%})"


def report(name: str, messages: list) -> None:
    made = [lasting(read(message)) for message in messages]
    sure = [any(not each.uncertain for each in statements) for statements in made]
    print(f"{name}: {share([bool(each) for each in made])} make a fact, {share(sure)} a sure one")


def rows(data: Data, name: str) -> list[dict]:
    return list(data.yardstick.haystacks(data.folder / f"{name}.jsonl.xz"))


def said_by(person: dict) -> list[dict]:
    return [message for session in person["sessions"] for message in session["messages"] if message["role"] == "user"]


def laps(data: Data) -> None:
    kept, sure, sentences = [], 0, 0
    with fresh() as (memory, _):
        for person in [each for each in rows(data, "people/laps") if each["id"].startswith("recipe-val")][: data.most]:
            load(own := memory.scoped(person["id"]), person)
            own.sync()
            facts = own.facts()
            kept += data.yardstick.kept(person, [fact.text for fact in facts])
            sure += sum(not fact.uncertain for fact in facts)
            sentences += sum(len(read(message).sentences) for message in said_by(person))
    print(f"LAPS: {share(kept)} kept; {sure / sentences:.1%} of {sentences} sentences are sure facts")


def memora(data: Data) -> None:
    kept, stored, stale = [], [], []
    for person in [each for each in rows(data, "people/memora") if each["id"].startswith("weekly")][: data.most]:
        with fresh() as (memory, _):
            load(memory, person)
            context = first_context(memory)
            stored += data.yardstick.kept(person, [fact.text for fact in memory.facts()])
        kept += data.yardstick.kept(person, map(data.yardstick.text, context))
        stale += data.yardstick.stale(person, context)
    print(f"Memora: {share(kept)} kept in a new session, {share(stored)} in facts; {share(stale)} stale")


def personas(data: Data) -> None:
    report("Sentences about oneself", [row["text"] for row in rows(data, "people/personas")[1::2]][: data.most])


def requests(data: Data) -> None:
    held_out = rows(data, "people/requests")[1::2]
    for source in sorted({row["from"] for row in held_out}):
        report(f"Requests, {source}", [row["text"] for row in held_out if row["from"] == source][: data.most])
    report("Requests", [row["text"] for row in held_out][: data.most])


def prompts(data: Data) -> None:
    runs = data.coding()[1::2] + [run["messages"] for run in rows(data, "one_repository/runs")[1::2]]
    readings = (read(message) for run in runs for message in run if message["role"] == "user")
    report("Coding prompts", sorted({each.words for each in readings if each.event.message.role == "user"} - {""}))


def wordings(data: Data) -> None:
    for group in Path(__file__).with_name("typed_wordings.txt").read_text("utf-8").split("\n## ")[1:]:
        name, *lines = group.strip().splitlines()
        report(f"Model-written, {name}", lines)


def speed(data: Data) -> None:
    people = [each for each in rows(data, "people/laps") if "-val-" in each["id"]][: data.most]
    readings = [read(message) for person in people for message in said_by(person)]
    start = time.process_time()
    sentences = sum(len(each.sentences) for each in readings if (each.statements, each.finished))
    print(
        f"Reading: {1000 * (time.process_time() - start) / sentences:.3f} ms of CPU for each of {sentences} sentences"
    )


if __name__ == "__main__":
    main(__doc__, laps, memora, personas, requests, prompts, wordings, speed)
