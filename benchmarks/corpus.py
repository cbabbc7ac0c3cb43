"""The public data sets and their measures. A benchmark takes the data folder."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path

import yardstick

from memfold import Memory

HALVES = {"tuning": (0, None, 2), "held-out": (1, None, 2), "both": (0, None, 1)}


class Data:
    def __init__(self, folder: Path, most: int | None = None, half: str = "both", embedder: str = "") -> None:
        self.folder, self.most = folder, most
        self.yardstick = yardstick
        self.half = half
        self.settings = {"embedding_model": f"local:{embedder}", "embed_messages": True} if embedder else {}

    def chosen(self, histories) -> Iterator:
        return islice(islice(histories, *HALVES[self.half]), self.most)

    def lines(self, name: str) -> list[dict]:
        with (self.folder / name).open(encoding="utf-8") as file:
            return [json.loads(line) for line in islice(file, self.most)]

    def support(self, system: bool = False) -> list[list[dict]]:
        runs = [row["messages"] for row in self.lines("tau_airline/runs.jsonl")]
        return [[message for message in run if system or message["role"] != "system"] for run in runs]

    def coding(self) -> list[list[dict]]:
        paths = sorted((self.folder / "claude_code_month").glob("*.jsonl"))[: self.most]
        return [self.yardstick.claude_code_run(path.read_text(encoding="utf-8").split("\n")) for path in paths]


def endless(real: list[dict]) -> Iterator[dict]:
    """The real events, round and round. Each lap's texts differ, so none is stored as a repeat."""
    for lap in count():
        for event in real:
            yield lapped(event, lap)


def lapped(event: dict, lap: int) -> dict:
    return event | {"content": f"{event['content']} ({lap})"} if lap and event.get("content") else event


def main(description: str, *parts) -> None:
    """Run the parts that the command line names, or all of them."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--most", type=int, help="runs or rows of each set, for a quick check (default: all)")
    parser.add_argument("--half", choices=HALVES, default="both", help="even or odd histories or samples, from 0")
    parser.add_argument("--embedder", default="", help="recall: a local embedding model (default: none)")
    arguments = parser.parse_args()
    for name in arguments.only:
        by_name[name](Data(arguments.data, arguments.most, arguments.half, arguments.embedder))


@contextmanager
def fresh(**settings) -> Iterator[tuple[Memory, Path]]:
    with tempfile.TemporaryDirectory() as folder, Memory(folder, timeout=120, **settings) as memory:
        yield memory, Path(folder)
