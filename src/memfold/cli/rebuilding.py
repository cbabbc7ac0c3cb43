"""The commands that fold the archive again, beside the live views."""

from typing import Any

import click

from memfold import Memory
from memfold.cli.common import count, json_option, print_json, progress_bar, say, with_memory
from memfold.replay.rebuild import Progress, total


class Rebuild:
    """One generation of views on every shard that has events."""

    def __init__(self, memory: Memory, name: str) -> None:
        self._memory, self._name = memory, name
        self._shards: list[int] | None = None

    def _ask(self, question: str, kind: Any, **arguments: Any) -> dict[int, Any]:
        op = self._memory._store.ask_all(
            f"rebuild_{question}", {"name": self._name, **arguments}, kind, among=self._shards
        )
        return self._memory._run(op)  # type: ignore[no-any-return]

    def build(self, *, new_settings: bool = False) -> Progress:
        self._shards = [
            number for number, found in self._ask("start", bool, new_settings=new_settings).items() if found
        ]
        with progress_bar("Rebuilding") as update:
            while True:
                progress = total(list(self._ask("step", Progress, follow=False).values()))
                update(completed=progress.done, total=progress.total)
                if progress.done == progress.total:
                    return progress

    def differences(self) -> dict[str, int]:
        found = self._ask("compare", dict[str, int])
        return {
            f"shard-{number:02}/{table}": rows for number, tables in found.items() for table, rows in tables.items()
        }

    def finish(self, *, promote: bool) -> None:
        self._ask("finish", type(None), promote=promote)


def verified(memory: Memory) -> tuple[int, dict[str, int]]:
    """How many events were folded again, and the tables that then differ."""
    aside = Rebuild(memory, "verify")
    try:
        return aside.build().total, aside.differences()
    finally:
        aside.finish(promote=False)


@click.command()
@with_memory
@json_option
def verify(memory: Memory, as_json: bool) -> None:
    """Rebuild every view aside, and compare it with the live one. It calls no model."""
    events, differences = verified(memory)
    if as_json:
        print_json({"ok": not differences, "events": events, "differences": differences})
    else:
        for table, rows in differences.items():
            say(f"{table} differs in {count(rows, 'row')}")
        say(
            "`memfold rebuild` mends that."
            if differences
            else f"A rebuild from {count(events, 'event')} gives the same rows."
        )
    if differences:
        raise SystemExit(1)


@click.command()
@with_memory
@json_option
def rebuild(memory: Memory, as_json: bool) -> None:
    """Build every view again from the archive, then switch to it. Agents go on working meanwhile."""
    aside = Rebuild(memory, "next")
    events = aside.build().total
    aside.finish(promote=True)
    print_json({"events": events}) if as_json else say(f"Rebuilt from {count(events, 'event')}.")
