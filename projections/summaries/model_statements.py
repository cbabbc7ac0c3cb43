"""What the model finds in a chunk beside its lines: new facts, what has ended, and candidates that never held."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from memfold.projections.facts import table
from memfold.projections.facts.repeats import Verdicts
from memfold.projections.line import Line
from memfold.projections.reading.statement import ENDING, REJECTION, Statement
from memfold.projections.summaries import guard
from memfold.projections.summaries.guard import overlap
from memfold.projections.summaries.numbered import Numbered, can_repeat, repeated_ids
from memfold.projections.text import dedup
from memfold.projections.text.prose import one_line

MOST_FACTS = 20

_THE_USERS_TO_END = ("rule", "preference", "decision", "goal", "constraints", "preferences", "decisions")
_NEAR_QUOTE = 0.6
"""The share of a quote's words that its event must have, if the model did not copy it exactly."""
_OWN_WORDS = 0.3
"""The share of a rule's words that must be the user's, so that no web page's rule is put in their mouth."""
_TWIN = 0.5
_TEXT_CHARACTERS, _KEY_CHARACTERS = 400, 100


class Fact(Struct):
    kind: Literal["fact", "preference", "rule", "decision", "artifact"]
    text: str
    event: int
    quote: str
    key: str = ""
    replaces: list[int] = []
    repeats: list[int] = []
    importance: float = 0.5
    uncertain: bool = False
    sensitive: bool = False


class Ending(Struct):
    line: int
    event: int
    quote: str


class ModelStatements:
    """The `statements` of one answer that pass the checks, what each `repeats`, and the numbers that are now `void`."""

    def __init__(
        self, shown: Mapping[int, Numbered], facts: Sequence[Fact], endings: Sequence[Ending], rejected: Sequence[int]
    ) -> None:
        self._shown = shown
        self.statements: list[Statement] = []
        self.repeats: Verdicts = {}
        self.void: set[int] = set()
        for number in rejected:
            self._reject(number)
        for fact in facts[:MOST_FACTS]:
            self._state(fact)
        for ending in endings:
            if (event := self._event(ending.event)) and _quotes(ending.quote, event):
                for number in self._ended_by(event, [ending.line]):
                    self._end(number, event, ending.quote)

    def holding(self, found: list[Line]) -> list[Line]:
        """Those lines that were neither ended nor rejected."""
        void = {self._shown[number].line for number in self.void}
        return [line for line in found if line not in void]

    def unended(self, written: list[Line]) -> list[Line]:
        """The `written` lines that the model has not ended.

        A rejected one stays: the model may reject a rule for the scope, and still write it down for this task.
        """
        ended = {each.line[1] for each in self.statements if each.line}
        return [line for line in written if dedup.exact(line.text) not in ended]

    def _event(self, number: int) -> Numbered | None:
        return found if (found := self._shown.get(number)) and found.role else None

    def _reject(self, number: int) -> None:
        if number not in self._shown or self._shown[number].part != "candidate":
            return
        for each in self._with_twins(number):
            if (found := self._shown[each]).part == "candidate" and each not in self.void:
                self.void.add(each)
                if ends := found.statements:
                    source = found.sources[0]
                    self.statements.append(
                        Statement(found.text, REJECTION, None, 0, source, found.time, "model", ends=ends)
                    )

    def _end(self, number: int, event: Numbered, quote: str) -> None:
        gone, text = self._shown[number], one_line(quote, _TEXT_CHARACTERS)
        line = (gone.line.sources[0], dedup.exact(gone.line.text)) if gone.line else None
        self.void.add(number)
        self.statements.append(
            Statement(
                text, ENDING, None, 0, event.sources[0], event.time, _origin(event), ends=gone.statements, line=line
            )
        )

    def _ended_by(self, event: Numbered, numbers: Sequence[int]) -> list[int]:
        """The `numbers` of the shown items that this event can end, each with its twins."""

        def can_end(number: int) -> bool:
            old = self._shown[number]
            allowed = event.told or old.kind not in _THE_USERS_TO_END
            later = event.time >= old.time and event.sources[0] not in old.sources[:1]
            return allowed and later and not old.role and number not in self.void

        named = [number for number in numbers if number in self._shown and can_end(number)]
        return list(filter(can_end, dict.fromkeys(twin for number in named for twin in self._with_twins(number))))

    def _with_twins(self, number: int) -> list[int]:
        """One thing may be shown as a statement and as a line, and the model need only name one of them."""
        return [number, *(twin for twin in self._twins(number) if number in self._twins(twin))]

    def _twins(self, number: int) -> list[int]:
        """In each other place, the most alike of those that come from the same event."""
        one, best = self._shown[number], dict[tuple[str, bool], tuple[float, int]]()
        for other_number, other in self._shown.items():
            if not other.role and _place(other) != _place(one) and set(other.sources) & set(one.sources):
                likeness = (overlap(one.text, other.text) + overlap(other.text, one.text)) / 2
                best[_place(other)] = max(best.get(_place(other), (0, 0)), (likeness, other_number))
        return [twin for likeness, twin in best.values() if likeness >= _TWIN]

    def _state(self, fact: Fact) -> None:
        text, key = one_line(fact.text, _TEXT_CHARACTERS), one_line(fact.key, _KEY_CHARACTERS)
        if not text or not (event := self._event(fact.event)):
            return
        keyed = [number for number, each in self._shown.items() if key and each.key.casefold() == key.casefold()]
        # A key that the model chose may be an accident, so the two must have something to do with each other.
        related = [number for number in keyed if overlap(text, self._shown[number].text)]
        changed = [number for number in related if dedup.wording(self._shown[number].text) != dedup.wording(text)]
        same = [n for n in fact.repeats if n in self._shown and can_repeat(text, fact.kind, self._shown[n])]
        changed = [number for number in changed if number not in same]
        named = [number for number in fact.replaces if number in self._shown and number not in same]
        old = [self._shown[number] for number in (*named, *changed)]
        found = guard.grounded(text, [event], self._shown)
        if isinstance(found, str) or (fact.kind in table.STANDING and event.role != "user"):
            return
        share = overlap(text, event.text)
        own_words = share >= _OWN_WORDS if fact.kind in table.STANDING else share > 0
        # An update takes its subject from what it replaces: "make it 2,500" says nothing of a budget.
        follows = any(overlap(text, f"{each.text}\n{event.text}") >= _OWN_WORDS for each in old)
        quoted = _quotes(fact.quote, event)
        sure = quoted and (own_words or follows)
        if not sure and not (old and (quoted or share)):
            return
        for number in named:
            if self._shown[number].sources[0] == event.sources[0]:  # A candidate, put in better words.
                self._reject(number)
        replaced = self._ended_by(event, [*named, *changed]) if sure and not fact.uncertain else []
        self.statements.append(
            Statement(
                text=found.text,
                kind=fact.kind,
                key=key or None,
                importance=min(max(fact.importance, 0), 1),
                source=event.sources[0],
                time=event.time,
                origin=_origin(event),
                uncertain=fact.uncertain or not sure,
                sensitive=fact.sensitive,
                speaker=event.speaker if event.told else "",
                ends=tuple(id for number in replaced for id in self._shown[number].statements),
            )
        )
        if same and sure and not fact.uncertain:
            self.repeats[self.statements[-1].id] = repeated_ids([self._shown[number] for number in same])
        for number in replaced:
            if self._shown[number].statements:
                self.void.add(number)
            else:
                self._end(number, event, fact.quote)


def _place(shown: Numbered) -> tuple[str, bool]:
    return shown.part, bool(shown.statements)


def _origin(event: Numbered) -> Literal["model", "hearsay"]:
    return "model" if event.told else "hearsay"


def _quotes(quote: str, event: Numbered) -> bool:
    """It says something, and the event says that, if not letter for letter."""
    return overlap(quote, event.text) >= _NEAR_QUOTE
