"""The sessions of agents that the OpenAI Agents SDK runs as tools.

Such a run inherits its parent's input filter but no session, so all that is known of it is each step's input.
"""

from dataclasses import dataclass
from os import urandom
from typing import Any

from memfold import AsyncMemory
from memfold.engine.formats.instructions import in_place
from memfold.engine.formats.messages import parse


@dataclass
class _Run:
    mark: str
    """In the ids of its session and its events."""
    session: str
    items: list[Any]


class SubAgents:
    """Those that run within one step of the session `parent`."""

    def __init__(self, memory: AsyncMemory, parent: str) -> None:
        self._memory, self._parent = memory, parent
        self._runs: list[_Run] = []

    async def log(self, agent: str, items: list[Any]) -> str:
        """Log a step's input in the session of the run that it continues, or else in a new one. Returns its id."""
        begun = (run for run in self._runs if len(run.items) < len(items) and items[: len(run.items)] == run.items)
        if (run := max(begun, key=lambda run: len(run.items), default=None)) is None:
            mark = urandom(6).hex()
            self._runs.append(run := _Run(mark, f"{self._parent[:200]}/{agent[:40]}-{mark}", []))
        await self._extend(run, items[len(run.items) :])
        return run.session

    async def _extend(self, run: _Run, items: list[Any]) -> None:
        ids = [f"{run.mark}-{len(run.items) + number}" for number in range(len(items))]
        run.items = [*run.items, *items]
        await self._memory.session(run.session, parent=self._parent).extend(map(in_place, items), ids)

    async def finish(self, items: list[Any]) -> None:
        """A sub-agent's last reply shows only in its parent's `items`, as the result of the call that had its brief."""
        messages = [parse(item) for item in items if isinstance(item, dict)] if self._runs else []
        results = {result.id: result.text for message in messages for result in message.results}
        runs, self._runs = self._runs, []
        for call in (call for message in messages for call in message.calls if results.get(call.id)):
            briefs = [call.arguments, *(call.arguments.values() if isinstance(call.arguments, dict) else ())]
            if run := next((run for run in runs if parse(run.items[0]).text in briefs), None):
                runs.remove(run)
                await self._extend(run, [{"role": "assistant", "content": results[call.id]}])

    def session_named_in(self, arguments: str) -> str | None:
        """The session of the event whose id a tool's arguments hold, if it is a sub-agent's."""
        return next((run.session for run in self._runs if run.mark in arguments), None)
