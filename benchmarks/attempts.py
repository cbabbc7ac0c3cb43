"""How many repeated failures `memory.warning` names beforehand, and how often it warns of a call that then works.

    python benchmarks/attempts.py DATA

Each set is replayed in order into one scope, and the warning is asked for before each call is logged.
"""

import json
import lzma
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from corpus import Data, fresh, main

from memfold import Memory
from memfold.engine.formats.messages import Call, Result, parse

Run = list[dict]
NOT_TRIED = re.compile(
    "doesn't want to proceed|Sibling tool call|interrupted|has not been read yet|modified since read"
)


class Judge:
    """It goes by the error flag, or a result that starts with "error:", and shares no code with the projection."""

    def __init__(self) -> None:
        self._failed_in: dict[tuple[str, ...], set[int]] = defaultdict(set)
        self._worked: set[tuple[str, ...]] = set()

    def verdict(self, run: int, call: Call, result: Result) -> str:
        """A failure is foreseeable if its like failed with the same first line in two other runs, and never worked."""
        given = call.arguments if isinstance(call.arguments, dict) else {}
        words = re.sub(r"\Acd \S+ && ", "", str(given.get("command", ""))).split()[:2]
        like = (call.name, *words, str(given.get("file_path") or given.get("path") or given.get("skill") or ""))
        text = re.sub(r"\A(Exit code \d+|<tool_use_error>)", "", result.text).strip()
        if not (result.failed or text.lower().startswith("error:")):
            self._worked.add(like)
            return "worked"
        if NOT_TRIED.search(text[:200]):
            return "untried"
        runs = self._failed_in[*like, text.partition("\n")[0]]
        known = like not in self._worked and len(runs - {run}) >= 2
        runs.add(run)
        return "foreseeable" if known else "failed"


def replay(memory: Memory, runs: list[Run]) -> Iterator[tuple[int, str, Call, str | None]]:
    """For each call its run, its verdict, and the warning that was given before it."""
    judge = Judge()
    for number, run in enumerate(runs):
        session, waiting, warned = memory.session(f"run-{number}"), [], {}
        for item in run:
            message = parse(item)
            if message.calls and waiting:
                session.extend(waiting)
                waiting = []
            warned |= {call.id: (call, memory.warning(call.name, call.arguments)) for call in message.calls}
            waiting.append(item)
            for result in message.results:
                if result.id in warned:
                    call, warning = warned.pop(result.id)
                    yield number, judge.verdict(number, call, result), call, warning
        if waiting:
            session.extend(waiting)


def measure(name: str, runs: list[Run]) -> None:
    """The first half is for tuning, so its mistakes are printed."""
    calls, warned = Counter(), Counter()
    with fresh() as (memory, _):
        for number, verdict, call, warning in replay(memory, runs):
            half = "first" if number < len(runs) // 2 else "second"
            calls[half, verdict] += 1
            warned[half, verdict] += bool(warning)
            if half == "first" and verdict == ("worked" if warning else "foreseeable"):
                print(f"  {verdict}: {call.name} {call.arguments!s:.120} | {warning!s:.200}")
        print(memory.briefing(1200).text)
    for half in ("first", "second"):
        shares = (f"{warned[half, kind]} of {calls[half, kind]} {kind}" for kind in ("foreseeable", "failed", "worked"))
        print(f"{name}, {half} half: warned of {', '.join(shares)}", flush=True)


def repository(data: Data) -> None:
    with lzma.open(data.folder / "one_repository" / "runs.jsonl.xz") as file:
        measure("one_repository", [json.loads(line)["messages"] for line in file][: data.most])


def coding(data: Data) -> None:
    measure("claude_code_month", data.coding())


def support(data: Data) -> None:
    measure("tau_airline", data.support())


if __name__ == "__main__":
    main(__doc__, repository, coding, support)
