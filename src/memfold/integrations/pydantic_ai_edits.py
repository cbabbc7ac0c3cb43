"""What the capabilities before memfold's have changed in one request to the model."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import ModelMessage

from memfold.engine.formats.messages import cost, parse
from memfold.engine.secrets import MASK
from memfold.engine.tokens import Counter
from memfold.integrations import pairing
from memfold.integrations.pydantic_ai_steps import HistoryItem


class Edits:
    def __init__(
        self,
        history: list[ModelMessage],
        sent: list[ModelMessage],
        steps_of: Callable[[ModelMessage], list[HistoryItem]],
        count: Counter,
    ) -> None:
        self._history, self._steps_of = history, steps_of
        self.masked: dict[str, HistoryItem] = {}
        """By a step's id, a version that lacks some of its words. Memory must not learn those, and repeat them."""
        self.first: list[ModelMessage] = []
        self.last: list[ModelMessage] = []
        """What was added before the history, and after it."""
        self.tokens = 0
        """What the edits and additions take beyond what is logged."""
        self._versions: dict[str, list[ModelMessage]] = {}
        if _parts(history) == _parts(sent):
            return
        own = {step.id: step for message in history for step in steps_of(message)}
        given = [step for message in sent for step in steps_of(message)]
        paired = dict(pairing.pairs(_message_texts(own.values()), _message_texts(given)))
        place, end = self.first, max(paired, default=-1)
        for index, step in enumerate(given):
            if index not in paired:
                (self.last if index > end else place).append(step.message)
                self.tokens += cost(step.item, count)
                continue
            was = own[paired[index]]
            place = self._versions[was.id] = [step.message]
            if step.as_given == was.as_given:
                continue
            if (before := parse(was.as_given)).role == "user" and before.text in parse(step.as_given).text:
                self.tokens += max(0, cost(step.item, count) - cost(was.item, count))
            else:
                self.masked[was.id] = replace(step, id=was.id)

    def applied(self, logged: Iterable[HistoryItem], last: int) -> Iterator[tuple[HistoryItem, list[ModelMessage]]]:
        """Each step, with the messages to send in its place. Any of the `last` few may have been edited since."""
        now = {step.id: [step.message] for message in self._history[-last:] for step in self._steps_of(message)}
        now |= self._versions
        for step in logged:
            yield step, [step.message] if MASK in str(step.item) else now.get(step.id, [step.message])


def _parts(messages: list[ModelMessage]) -> list[Any]:
    return [part for message in messages for part in message.parts]


def _message_texts(found: Iterable[HistoryItem]) -> list[pairing.MessageText]:
    return [pairing.MessageText(step.id, step.item["role"], str(step.as_given["content"])) for step in found]
