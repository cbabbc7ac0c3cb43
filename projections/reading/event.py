"""The reading of one event: whose words it has, its sentences, and the statements that it makes with no model."""

from typing import Any

from memfold.engine.cached import cached_property
from memfold.engine.events import Event
from memfold.engine.metadata import SCRIPTED
from memfold.engine.secrets import MASK
from memfold.projections.reading import extraction, records, voice
from memfold.projections.reading.quotes import Sentence
from memfold.projections.reading.statement import (
    ENDING,
    REMEMBER,
    STATED_IMPORTANCE,
    VITAL,
    WITHDRAW,
    Statement,
    statement_id,
)
from memfold.projections.text import prose

READ = "memfold.read"
"""Emitted with the `Reading` of every event of a session."""

_LONGEST_MESSAGE = 1500
"""A longer message of a user is likely to be a pasted document, and makes no statement."""
_LONGEST_RECORD = 400
_LONGEST_SPEAKER = 256
"""As for any other name. The speaker is repeated in every fact of a message, so its length counts many times."""
_LONGEST_QUESTION = 200


def is_scripted(event: Event) -> bool:
    """Whether a script wrote this message in the user's place."""
    return bool(event.meta) and event.meta.get(SCRIPTED) is True


class Reading:
    """A pure function of the event and of the `question` with which the turn before it closed.

    Each part is worked out when it is first asked for.
    """

    def __init__(self, event: Event, question: str = "", delegated: bool = False) -> None:
        """In a `delegated` session the user is another agent."""
        self.event, self._question, self._delegated = event, question, delegated or is_scripted(event)

    @cached_property
    def words(self) -> str:
        """Its speaker's own: less what a harness wrapped round a user's, and what an assistant thought aloud."""
        message = self.event.message
        if message.role in ("user", "tool"):  # A person's words may follow the results in one message.
            return voice.spoken(message.text) if message.text else ""
        return voice.answer_of(message.text) if message.role == "assistant" else message.text

    @cached_property
    def speaker(self) -> str:
        return self.event.message.name[:_LONGEST_SPEAKER] if self.event.message.role == "user" else ""

    @cached_property
    def _texts(self) -> list[str]:
        if self.event.message.role in ("user", "tool"):
            return voice.own_sentences(self.words)
        return prose.sentences(self.words)

    @cached_property
    def _extracted(self) -> list[extraction.Extracted]:
        by_user = self.event.message.role in ("user", "tool") and 0 < len(self.words) <= _LONGEST_MESSAGE
        return extraction.extract(self._texts, self._question) if by_user else []

    @cached_property
    def sentences(self) -> list[Sentence]:
        """Of its `words`, less what is pasted or quoted in them. A record is one sentence."""
        if self.event.message.role == "record":
            text = self.event.message.text
            return [Sentence(text, self.statements[0].id if self.statements else self._id(text))]
        stated = {index: each.text for each in self._extracted for index in each.sentences}
        return [Sentence(text, self._id(stated.get(index, text))) for index, text in enumerate(self._texts)]

    @cached_property
    def statements(self) -> list[Statement]:
        kind, data = self.event.kind, self.event.data
        if kind == REMEMBER:
            usual = data["importance"] == STATED_IMPORTANCE
            importance = VITAL if usual and extraction.is_vital(data["text"]) else data["importance"]
            more = {"pinned": bool(data.get("pinned")), "ends": tuple(data.get("ends", ()))}
            return [self._statement(data["text"], data["kind"], data["key"], importance, "remember", **more)]
        if kind == WITHDRAW:
            return [self._statement(data["text"], ENDING, None, 0, "remember", ends=tuple(data["ends"]))]
        if kind in ("artifact", "decision"):
            place = records.places(data) if kind == "artifact" and isinstance(data, dict) else []
            text = records.with_reason(data) if kind == "decision" else self.event.message.text
            text = prose.one_line(text, _LONGEST_RECORD)
            return [self._statement(text, kind, place[0] if place else None, STATED_IMPORTANCE, "record")]
        return list({each.id: each for each in map(self._said, self._extracted)}.values())

    @cached_property
    def finished(self) -> list[str]:
        """A user's sentences that report something as done."""
        by_user = self.event.message.role == "user" and len(self.words) <= _LONGEST_MESSAGE
        return list(filter(extraction.reports_done, self._texts)) if by_user else []

    @property
    def closing_question(self) -> str:
        """What an assistant asks at the end of its turn, which the next reading is given."""
        if self.event.message.role != "assistant" or not self.words.endswith(("?", "？")):
            return ""
        last = prose.sentences(self.words[-_LONGEST_QUESTION:])
        return last[-1] if last else ""

    def _named(self, text: str) -> str:
        return f"{self.speaker}: {text}" if self.speaker else text

    def _id(self, text: str) -> str:
        return statement_id(self.event.source, self._named(text))

    def _said(self, found: extraction.Extracted) -> Statement:
        # Words that came with a tool's results may be the harness's. Like an agent's, they bind no other session.
        reach = found.reach if self.event.message.role == "user" and not self._delegated else "task"
        more = {"speaker": self.speaker, "change": found.change, "reach": reach, "uncertain": found.uncertain}
        return self._statement(self._named(found.text), found.kind, None, found.importance, "pattern", **more)

    def _statement(self, text: str, kind: str, key: str | None, importance: float, by: Any, **more: Any) -> Statement:
        event = self.event
        hidden = event.hidden if MASK in text else ""
        return Statement(text, kind, key, importance, event.source, event.time, by, hidden=hidden, **more)
