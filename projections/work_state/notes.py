"""What is worth noting in an event, found with no model. The work state and extractive summaries are made of these."""

import re
from collections.abc import Container
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.events import Source
from memfold.engine.formats.messages import Call, Result, flatten
from memfold.engine.tokens import clip
from memfold.projections.reading import calls, changes, quotes
from memfold.projections.reading.calls import Action
from memfold.projections.reading.event import Reading
from memfold.projections.reading.outcome import Outcome
from memfold.projections.reading.quotes import Quote
from memfold.projections.reading.records import places
from memfold.projections.reading.statement import Statement, statement_id
from memfold.projections.text.prose import Cues, lowered, one_line, substantial
from memfold.projections.work_state import deletions, excerpts, exchanges

_SECTIONS = {
    "rule": ("constraints", 0.8),
    "preference": ("constraints", 0.8),
    "decision": ("decisions", 0.75),
    "fact": ("facts", 0.4),
}
_RESOLVED = Cues("decided|decision is|ll go with|we'll use|we will use|re going with|m going with|i chose|settled on")
_FINDING = Cues("root cause|issue is|issue was|problem is|problem was|bug is|bug was|turns out|caused by|원인은|原因")
_REPORT = Cues("been|now|pass|passes|했|완료|已|ました")
_PAST = re.compile(r"[a-z]{2}ed\b")
_ASKS_USER = re.compile(r"(?i)[\w.-]*?(?:ask_?(?:user|human|followup|question)|user_?input)|question\(")
_ANSWERED = re.compile(r'"([^"]+)"="([^"]+)"')
_COMMIT = re.compile(r"(?m)^\[[\w./-]+ (?:\(root-commit\) )?([0-9a-f]{7,12})\] (.+)")
_WRITES = re.compile(r"(?i)write|edit|creat|save|patch|append|export")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+")
_CHANGES = frozenset({"add", "create", "delete", "deploy", "remove", "send", "set", "submit", "update"})
_LOOKS = re.compile(
    "get|list|read|search|find|fetch|look|lookup|query|check|view|show|describe|inspect|browse|open|retrieve|load"
    "|calculate|compute|convert|count|run|exec|execute|shell|bash|wait|status|info|details|output"
)
_PATCHED = re.compile(r"(?m)^(?:\*\*\* (?:Add|Update) File: |\+\+\+ b/)(.+)")
_LONGEST_FIELD, _LONGEST_PLACE = 80, 120

# The weights of notes. When room is short the lightest goes first, so they rank what would be hardest to find again.
_COMMITTED, _CHANGE_OF_MIND, ACHIEVEMENT, _CHOICE, _CHANGED_SOMETHING = 0.9, 0.8, 0.75, 0.75, 0.7
_CONCLUSION, _REMARK_ON_WORK, _FILE_WRITTEN, _FAILURE = 0.6, 0.55, 0.45, 0.4
_ANSWER, _QUESTION, _STUMBLE, _LOOKED_UP = 0.3, 0.3, 0.15, 0.15
_OFFER = 0.15
_EFFORT, _MANY_CALLS = 0.2, 30
"""What a report gains if its request took that many calls."""
RECENCY = 0.04
"""What a note gains on each one before it, so that a heavy but old one gives way in the end."""


class Note(Struct, array_like=True):
    """A later note with the same section and `key` replaces this one.

    `weight` is from 0.0 to 1.0. It is never an int, which would be loaded as a float, so rows would depend on batching.
    """

    section: str
    text: str
    weight: float
    key: str = ""
    event: str = ""
    time: int = 0
    request: str = ""
    """For something done, the event that asked for it."""
    also: list[str] = []
    """Other events that it rests on: a failure's call, or the requests that `request` corrected."""
    speaker: str = ""
    """In a group chat. The text then starts with the name."""
    final: bool = False
    """The assistant's report on a request."""
    stated: bool = False
    """By a user."""
    doubts: str = ""
    """The text of an earlier note that this one may replace. The two are shown together."""
    quotes: tuple[Quote, ...] = ()
    for_task: bool = False

    def without(self, session: str, gone: Container[str]) -> "Note | None":
        """Less the quotes with those ids. None if that leaves none."""
        named = self.quotes or (quotes.whole(self.text, statement_id(Source(session, self.event), self.text)),)
        text, named = quotes.without(self.text, named, gone)
        return self if text is self.text else replace(self, text=text, quotes=named) if named else None


class PendingCall(Struct, array_like=True):
    """A call that waits for its result."""

    label: str
    paths: list[str]
    changes: bool
    event: str = ""
    deletes: list[str] = []
    action: Action = Action()
    place: str = ""
    """Where it looks, such as a page's address. Empty if it changes something."""

    @property
    def key(self) -> str:
        """Of the note on its failure. Any later call on the same file or page puts that right."""
        return self.action.family if self.action.form in ("file", "address") else self.action.key or self.label


class Lookup(Struct, array_like=True):
    """A call that worked and changed nothing. Its result is in the event at `position`."""

    position: int
    call: str
    place: str


def _of_statement(statement: Statement, section: str, weight: float) -> Note:
    named = (quotes.whole(statement.words, statement.id),)
    return Note(section, statement.words, weight, stated=True, quotes=named, for_task=statement.reach == "task")


def of_statements(said: list[Statement]) -> list[Note]:
    return [_of_statement(each, *_SECTIONS[each.kind]) for each in said if each.kind in _SECTIONS][:6]


def _effect(note: Note, statement: Statement) -> changes.Effect:
    if note.speaker != statement.speaker or not statement.change:
        return None
    return changes.effect(note.text.removeprefix(f"{note.speaker[:60]}: "), statement.words, True)


def changed_by(statement: Statement, earlier: list[Note], noted: list[Note]) -> list[Note]:
    """Those of the `earlier` notes that it ends. If it ends one or may do, it is added to what is `noted`."""
    effects = [(note, effect) for note in earlier if (effect := _effect(note, statement))]
    ended = [note for note, effect in effects if effect == "ends"]
    if effects:
        if not (new := next((note for note in noted if note.text == statement.words), None)):
            noted.append(new := _of_statement(statement, effects[0][0].section, _CHANGE_OF_MIND))
            new.for_task = effects[0][0].for_task
        new.doubts = "" if ended else effects[-1][0].text
    return ended


def of_answer(reading: Reading, question: str) -> list[Note]:
    """A choice that the assistant put to the user, with the user's answer."""
    if not (reading.sentences and exchanges.decides(question, reading.words)):
        return []
    text = f"{question} → {reading.words}"
    return [Note("decisions", text, _CHOICE, quotes=tuple(quotes.whole(text, part.id) for part in reading.sentences))]


def _of_answers(call: PendingCall, text: str) -> list[Note]:
    """What the user chose, when the assistant asked through a tool."""
    question = call.label.partition("(")[2].partition("?")
    plain = [(f"{question[0]}?", text)] if question[1] and 0 < len(text) <= _LONGEST_FIELD else []
    answers = [one_line(f"{asked} → {answer}", 300) for asked, answer in _ANSWERED.findall(text[:4000]) or plain]
    return [Note("decisions", line, _CHOICE, also=[call.event] if call.event else []) for line in answers[:4]]


def of_assistant(reading: Reading, turn: str, calls: int) -> list[Note]:
    """`turn` names the request being answered, which has taken so many `calls`. Only the last report on it is kept."""
    lower, notes = lowered(reading.words[:1500]), list[Note]()
    report = not reading.event.message.calls and not exchanges.narrates(lower[:160])
    noted = _RESOLVED(lower) or _FINDING(lower)
    if not (report or noted):
        return notes
    parts = reading.sentences
    for part in parts if noted else ():
        if 25 < len(text := part.text) < 300 and text[-1] not in "?:":
            section = "facts" if _FINDING(lowered(text)) else "decisions" if _RESOLVED(lowered(text)) else ""
            notes += [Note(section, text, _CONCLUSION, quotes=(quotes.whole(text, part.id),))] if section else []
    if report:
        line, named = exchanges.report(reading)
        if substantial(line) or (calls and " " in line):
            achieved = _PAST.search(line) or _REPORT(lowered(line))
            effort = _EFFORT * min(calls / _MANY_CALLS, 1)
            weight = (ACHIEVEMENT if achieved else _REMARK_ON_WORK) + effort if calls else _ANSWER
            notes.append(Note("done", line, weight, turn, final=True, quotes=named))
        if parts and parts[-1].text[-1] in "?？" and not excerpts.pleasantry(parts[-1].text):
            line, named = excerpts.quoted_lead(parts[-1:], 200)
            notes.append(
                Note("questions", line, _OFFER if exchanges.is_offer(line) else _QUESTION, "open", quotes=named)
            )
    return notes[-4:]


def pending_call(call: Call, event: str) -> PendingCall:
    arguments = call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
    paths: list[str] = []
    if _WRITES.search(call.name):
        paths = places(arguments) or _PATCHED.findall(str(arguments.get("input")))[:10]
    # A tool's first argument says what it acted on, and plain values after it say how.
    first, *others = [value for value in list(arguments.values())[:3] if value] or [""]
    plain = [
        str(value)
        for value in others
        if isinstance(value, str | int) and " " not in str(value) and len(str(value)) < 40
    ]
    label = paths[0] if paths else ", ".join([flatten(first), *plain])
    action = replace(calls.action(call.name, call.arguments), label="", target="")  # The work state is kept small.
    label = f"{call.name[:60]}({one_line(label, 110)})"
    changes = _changes(call.name, first)
    place = "" if paths or changes else _place(call.name, next(iter(arguments.values()), ""))
    return PendingCall(label, paths, changes, event, deletions.deleted_by(call), action, place)


def _place(tool: str, argument: Any) -> str:
    text = one_line(flatten(argument), _LONGEST_PLACE)
    return text if "://" in text else f"{tool[:60]}({text})"


def _changes(tool: str, first: Any) -> bool:
    """Whether a tool seems to change something: "archive_ticket" is given an id, and has no word for looking."""
    words = [word.lower() for word in _NAME_WORD.findall(tool[-100:].rpartition("__")[2])]
    if not _CHANGES.isdisjoint(words[:1]):
        return True
    if any(map(_LOOKS.fullmatch, words)):
        return False
    named = len(words) > 1 and isinstance(first, str | int) and " " not in str(first) and not str(first).isalpha()
    return not _CHANGES.isdisjoint(words) or (named and bool(first))


def of_failure(call: PendingCall, outcome: Outcome) -> Note:
    weight = _STUMBLE if outcome.kind == "stumble" else _FAILURE
    also = [call.event] if call.event else []
    return Note("failures", f"{call.label} failed: {outcome.error}", weight, call.key, also=also)


def of_success(call: PendingCall, result: Result) -> list[Note]:
    text = result.text.strip()
    if _ASKS_USER.match(call.label):
        return _of_answers(call, text)
    if call.paths:
        return [Note("outputs", path, _FILE_WRITTEN, path) for path in call.paths]
    if "] " in text[:2000] and (commits := _COMMIT.findall(text[:2000])):
        return [Note("done", f"Committed {hash}: {clip(subject, 140)}", _COMMITTED) for hash, subject in commits[:3]]
    gist = _gist(text)
    if call.changes:
        return [Note("done", f"{call.label} → {gist or 'ok'}", _CHANGED_SOMETHING, call.label)]
    return [Note("facts", f"{call.label} → {gist}", _LOOKED_UP, call.label)] if gist else []


def _gist(text: str) -> str:
    """A short result as it is, or the plain fields of a JSON object."""
    if text[:1] == "{" and 160 < len(text) < 20_000:
        try:
            fields = msgspec.json.decode(text).items()
        except (ValueError, RecursionError):
            return ""
        pairs = [f"{k}={v}" for k, v in fields if isinstance(v, str | int | float) and len(str(v)) <= _LONGEST_FIELD]
        line = " ".join(", ".join(pairs).split())
        return line if len(line) <= 160 else line[:162].rpartition(", ")[0]
    return one_line(text, 160) if len(text) <= 160 and text.count("\n") < 2 else ""
