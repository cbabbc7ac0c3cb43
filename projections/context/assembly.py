"""A context: the layout of a session, with what holds at its front and memory's notes between its turns.

What was shown with an earlier turn is as the log has it. What goes with the newest turn is worked out anew.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine import codec
from memfold.engine.errors import BudgetTooSmall
from memfold.engine.events import Source
from memfold.engine.formats import anthropic, conversion
from memfold.engine.formats.messages import Item, cost
from memfold.engine.times import NEVER
from memfold.projections.context import fates, notes, sharing, thinking
from memfold.projections.context.layout import RECALL_TOKENS, Layout, lay_out
from memfold.projections.context.shown import MOST_RECORDS, UNKNOWN, Shown
from memfold.projections.context.turns import NO_NOTE, Priced, Turn
from memfold.projections.context.window import Window
from memfold.projections.results import Front, Hit, ScopeDigest

_CHANGES_SHARE = 8
"""A note of changes that takes more than this part of the room is worse than a new front."""


class Omitted(int):
    """How many earlier events the work state stands in for. `by` says what cut them: budget or stream cap."""

    by: Literal["budget", "cap"] | None = None

    @classmethod
    def of(cls, events: int, by: Literal["budget", "cap"] | None) -> Self:
        omitted = cls(events)
        omitted.by = by if events else None
        return omitted


class Context(Struct, frozen=True):
    """`lag` counts the session's events that no worker has archived yet. `parts` says what took up `tokens`."""

    messages: list[Item]
    tokens: int
    omitted: int
    lag: int
    parts: dict[str, int]
    incomplete: list[str] = []
    """What it lacks because the worker did not answer in time: "recall", "task", "briefing" or "also".

    Or "history", if it was made in an outage from what this process has. Or "instructions", if older ones of those
    among the turns had no room.
    """
    system: str = ""
    """The text of the instructions. In Anthropic's format `messages` lacks them."""


class Replay(Struct, frozen=True):
    """A past context. `asked` is the budget that the agent was last known to use, if it ever asked for a context.

    `exact` says whether it has the hash that the agent's own context logged, and is None if that logged nothing.
    """

    context: Context
    budget: int
    asked: int | None
    exact: bool | None
    fates: fates.Fates


class Known(Struct):
    """What a reader has from outside the session's stream. `opened` has the hits that earlier notes refer to."""

    scope: ScopeDigest
    own: Front | None
    opened: Mapping[str, Hit | None]
    others: Mapping[str, ScopeDigest] = {}
    time: int = NEVER
    """The log time at which the `others` are read."""


class Recalled(Struct):
    """`query` is a hash."""

    query: str
    hits: Sequence[Hit]


class Assembly:
    """`shown` is what must be logged, once `context` is made, for later contexts to begin as it does."""

    def __init__(self, window: Window, budget: int, known: Known, recalled: Recalled | None) -> None:
        self._window, self._budget, self._known = window, budget, known
        self._instructions = window.instructions.within(budget)
        self._system_cost = self._instructions.reserved
        self._opening = sum(cost(item, window.count) for item in conversion.opening(window.form))
        self._room = budget - self._system_cost - self._opening
        if self._room < 0:
            taken = f"{self._system_cost:,} tokens"
            raise BudgetTooSmall(f"the system prompt alone takes {taken}, and the budget is {budget:,}")
        self._shared = sharing.opening(known.others, known.time, self._room, window.count)
        self._room -= self._shared[1]
        self._newest = window.turns[-1] if window.turns else None
        self._noted = window.noted(budget)
        self._earlier = next((t.shown for t in reversed(self._noted) if t is not self._newest and t.shown), None)
        self._alone = NO_NOTE
        """The note of a session that has no turn to put it before."""
        self._sent: list[Item] = []
        self._thinks = False
        self._plan, self._layout = self._arrange(recalled)

    def _arrange(self, recalled: Recalled | None) -> tuple[Shown, Layout]:
        logged = self._newest.shown if self._newest else None
        plan = Shown(self._newest.position if self._newest else 0)
        if recalled:
            plan = replace(plan, query=recalled.query)
        elif logged:
            plan = replace(plan, query=logged.query, hits=logged.hits)
        opened = self._known.opened
        for turn in self._noted:
            references = (plan if turn is self._newest else turn.shown or plan).hits
            self._window.turns.note(turn, recalled=self._note_of([opened.get(each) for each in references]))
        settled, layout = self._settle(plan)
        if not recalled:
            return settled, layout
        room = min(max(self._room - self._taken(layout), self._room // 4), self._most_recalled)
        self._put(([], room))
        hits = notes.fitting(self._unseen(recalled.hits, self._settle(plan)[1]), room, self._window.count)
        self._put(self._note_of(hits))
        return self._settle(replace(plan, hits=tuple(hit.reference for hit in hits)))

    @property
    def _most_recalled(self) -> int:
        return min(max(RECALL_TOKENS, self._room // 8), self._room)

    def _note_of(self, hits: Sequence[Hit | None]) -> Priced:
        found = [hit for hit in hits if hit]
        if not found:
            return NO_NOTE
        key = (self._room, *map(id, found))
        if key not in (cache := self._window.notes):
            fitting = notes.fitting(found, self._most_recalled, self._window.count)
            cache[key] = (found, notes.recalled(fitting, self._window.count))  # Holding them keeps their ids unique.
        return cache[key][1]

    def _put(self, recalled: Priced) -> None:
        if self._newest:
            self._window.turns.note(self._newest, recalled=recalled)
        else:
            self._alone = recalled

    def _settle(self, plan: Shown) -> tuple[Shown, Layout]:
        """Keep the front that was last sent, if the cut point is the same. Else make one of what holds now."""
        earlier, now = self._earlier, self._known.scope.changed
        if earlier and self._window.in_this_visit(earlier):
            kept = replace(plan, cut=earlier.cut, front=earlier.front, asked=earlier.asked)
            kept = replace(kept, since=earlier.known, known=max(now, earlier.known))
            layout = self._lay_out(kept)
            if layout and layout.at == earlier.cut and not (layout.newest and kept.known > kept.front):
                return kept, layout
        fresh = replace(plan, front=now, since=now, known=now, asked=bool(plan.query or (earlier and earlier.asked)))
        if not (layout := self._lay_out(fresh)):
            taken = f" after the system prompt's {self._system_cost:,}" if self._system_cost else ""
            raise BudgetTooSmall(f"a budget of {self._budget:,} tokens leaves too few{taken} for the newest turn")
        return replace(fresh, cut=layout.at), layout

    def _lay_out(self, plan: Shown) -> Layout | None:
        window, scope = self._window, self._known.scope
        for turn in {*self._noted, *window.turns[-1:]}:
            shown, note = plan if turn is self._newest else turn.shown, NO_NOTE
            if shown and shown.front == plan.front:
                note = notes.changed(scope, window.session, shown.since, shown.known, window.count)
            if note[1] > self._room // _CHANGES_SHARE:
                return None
            window.turns.note(turn, changes=note)
        front = scope.front_of(window.session, self._known.own, window.timeline.visit, plan.front)
        return lay_out(window, self._room, front, plan.asked)

    def _turns(self, layout: Layout) -> list[Turn]:
        """Those that are shown in full."""
        return [] if layout.newest else self._window.turns[layout.cut :]

    def _taken(self, layout: Layout) -> int:
        tail = layout.newest[1] if layout.newest else sum(turn.full[1] for turn in self._turns(layout))
        return sum(layout.parts.values()) + tail

    def _unseen(self, hits: Sequence[Hit], layout: Layout) -> list[Hit]:
        turns, session = self._window.turns[layout.cut :], self._window.session
        visible = {Source(session, slot.shown.id) for turn in turns for slot in turn.slots}
        again = {each for turn in turns[:-1] if turn.shown for each in turn.shown.hits}
        opening = layout.front[0]["content"] if "briefing" in layout.parts else ""
        opening += "".join(item["content"] for item in self._shared[0])
        new = (hit for hit in hits if hit.reference not in again)
        unseen = (hit for hit in new if hit.scope in self._known.others or not visible.issuperset(hit.sources))
        return [hit for hit in unseen if f"- {hit.text} (" not in opening]

    @property
    def shown(self) -> Shown | None:
        if not (newest := self._newest):
            return None
        plan, logged = self._plan, newest.shown
        if not logged and self._earlier and self._window.in_this_visit(self._earlier):
            before = self._earlier
            logged = Shown(plan.turn, before.cut, before.front, before.known, before.known, before.asked)
        unchanged = logged and replace(logged, tokens=0, sent="", budget=0, form=None) == plan
        if unchanged and not self._thinks and not newest.shown:
            return None
        sent = UNKNOWN if len(newest.records) >= MOST_RECORDS - 1 else thinking.hashes(self._sent)[-1]
        if unchanged and newest.shown and newest.shown.sent == sent:
            return None
        return replace(plan, tokens=newest.unlogged, sent=sent, budget=self._budget, form=self._window.form)

    def _check_thinking(self, messages: list[Item]) -> thinking.Checked:
        layout, turns = self._layout, self._turns(self._layout)
        self._thinks = any(map(anthropic.thinks, messages))
        if not self._thinks:
            return thinking.Checked(messages)
        sent = {turn.shown.sent for turn in self._noted if turn.shown and turn is not self._newest}
        added = layout.front or self._shared[0] or any(turn.changes[1] or turn.recalled[1] for turn in turns)
        return thinking.checked(messages, sent, not (added or layout.cut or self._window.floor), self._window.count)

    def _instructed(self, layout: Layout) -> tuple[list[Item], list[list[Item]]]:
        """The later instructions from before the cut point, then those before each further turn and at the end."""
        turns, chosen = self._window.turns, self._instructions
        start = turns[layout.cut - 1].position if layout.cut else self._window.floor
        edges = [start, *(turn.position for turn in turns[layout.cut :]), NEVER]
        return chosen.before(start), [chosen.between(*pair) for pair in pairwise(edges)]

    @property
    def _first(self) -> int:
        """The position of the first event that is not folded."""
        return self._window.turns[self._layout.first].position if self._layout.first else self._window.floor

    def replay(self, asked: int | None) -> Replay:
        context, layout = self.context(0), self._layout
        logged = self._newest.shown.sent if self._newest and self._newest.shown else ""
        exact = None if logged in ("", UNKNOWN) else logged == thinking.hashes(self._sent)[-1]
        tail = layout.newest[0] if layout.newest else [item for turn in self._turns(layout) for item in turn.whole[0]]
        earlier = layout.front[1:] if "briefing" in layout.parts else layout.front
        slots = [slot for turn in self._window.turns[layout.first :] for slot in turn.slots]
        found = fates.of(self._first, self._instructions.positions, slots, earlier + tail, context.messages)
        return Replay(context, self._budget, asked, exact, found)

    def context(self, lag: int) -> Context:
        layout, window = self._layout, self._window
        turns = self._turns(layout)
        tail = [layout.newest, NO_NOTE] if layout.newest else [*(turn.full for turn in turns), self._alone]
        instructions, places = self._instructed(layout)
        system = self._instructions.prompt_tokens + self._instructions.tokens_of([instructions, *places])
        parts = {"system": system, **layout.parts} | ({"shared": self._shared[1]} if self._shared[1] else {})
        parts["recent"] = parts.get("recent", 0) + sum(price for _, price in tail)
        recalled = self._alone[1] + sum(turn.recalled[1] for turn in turns)
        for name, tokens in (("recalled", recalled), ("briefing", sum(turn.changes[1] for turn in turns))):
            if tokens:
                parts |= {name: parts.get(name, 0) + tokens, "recent": parts["recent"] - tokens}
        messages = [*self._instructions.prompt, *instructions, *self._shared[0], *layout.front]
        for before, (items, _) in zip(places, tail, strict=True):
            messages += [*before, *items]
        finished = conversion.finish(messages, window.form)
        parts["recent"] += self._opening if len(finished) > len(messages) else 0
        checked = self._check_thinking(finished)
        self._sent = messages = checked.messages
        parts["recent"] -= checked.saved
        omitted = Omitted.of(window.events_before(self._first), "budget" if layout.first else "cap")
        incomplete = [] if self._instructions.complete else ["instructions"]
        # A copy, since callers add to messages, and these are kept for the next call.
        text, messages = conversion.apart(codec.unpack(codec.pack(messages)), window.form)
        return Context(messages, sum(parts.values()), omitted, lag, parts, incomplete, text)
