"""The work state of a session, and how each event changes it. Every part has a fixed size."""

import re
from collections import Counter as Tally
from collections.abc import Container
from typing import Any

from msgspec import Struct, structs

from memfold.engine.events import TASK, Event, Source
from memfold.engine.formats.messages import Call, Message, flatten
from memfold.engine.identifiers import identifiers
from memfold.engine.times import NEVER
from memfold.engine.tokens import clip
from memfold.projections.line import DELETED
from memfold.projections.reading import calls, outcome, quotes, records
from memfold.projections.reading.event import Reading
from memfold.projections.reading.statement import statement_id
from memfold.projections.text.prose import one_line, substantial
from memfold.projections.work_state import deletions, exchanges, listings, notes, reviews
from memfold.projections.work_state.notes import Lookup, Note, PendingCall

_KEPT = {"constraints": 16, "decisions": 8, "facts": 8, "failures": 5, "done": 6, "outputs": 12}
_RECORDED = {
    "constraint": "constraints",
    "decision": "decisions",
    "observation": "facts",
    "fact": "facts",
    "error": "failures",
    "failure": "failures",
    "question": "questions",
}
_DECLARED, _ARTIFACT, _FINISHED, _OBSERVED, _OTHER_RECORD = 0.9, 0.8, 0.6, 0.5, 0.3
"""The weights of what a program records, on the scale of those in `notes`."""
_FIRST_GOAL = 0.9
"""Less than the 1 of a recorded goal, which replaces it whatever their times."""
_TODOS, _PENDING, _USED, _SHOWN = 100, 32, 100, 120
_LISTED = 100
"""The most identifiers that one listing adds."""
_CORRECTED = 3
_FEW = 6
_FEW_AGAIN = 4
"""Identifiers that were shown before are few if a listing has this many times as many."""
_TALK, _TALK_LENGTH = 4, 800
_SCANNED = 6000
_LOOKUPS_WITHIN = 24
"""How many events before a finding its result may be."""
TODO_CHARACTERS = 200


class Todo(Struct, array_like=True):
    text: str
    event: str
    number: str = ""
    status: str = ""


class WorkState(Struct, array_like=True):
    goal: Note | None = None
    request: Note | None = None
    notes: dict[str, list[Note]] = {}
    todos: list[Todo] = []
    todos_time: int = -NEVER
    todos_made: int = 0
    used: dict[str, str] = {}
    """Identifiers that were said or passed to a tool, each with its label, oldest first."""
    shown: dict[str, str] = {}
    """Identifiers that only tools have shown."""
    pending: dict[str, list[PendingCall]] = {}
    worked: int | bool = 0
    """How many calls the latest request has taken. A state that retention kept may only say whether it took any."""
    latest: int | None = None
    """The latest time of an event that was not postdated."""
    named: dict[str, str] = {}
    """What some of the identifiers name, as a listing described it."""
    talk: list[str] = []
    """The latest things said, by which the described identifiers are ranked."""
    asked: list[str] = []
    """The event of the latest request that said something, after those that it corrects. "Go on" is not one."""
    question: str = ""
    """With which the assistant closed the latest turn, if it did."""
    delegated: bool = False
    """It is a sub-agent's session."""
    failing: dict[str, tuple[str, ...]] = {}
    """By the key of a failure's note, the steps of its command line that have not passed since."""
    lookups: list[Lookup] = []
    """The latest since it last changed something. What it says after a change is a report on that, and no finding."""
    reviewing: bool = False
    """The latest request that said something is about a review."""

    def read(self, event: Event) -> Reading:
        """The next event."""
        return Reading(event, self.question, self.delegated)

    def without(self, session: str, gone: Container[str]) -> "WorkState":
        """Less the sentences, notes and to-dos with those ids."""
        goal, request = (note and note.without(session, gone) for note in (self.goal, self.request))
        kept = {
            section: [left for note in found if (left := note.without(session, gone))]
            for section, found in self.notes.items()
        }
        todos = [todo for todo in self.todos if statement_id(Source(session, todo.event), todo.text) not in gone]
        return structs.replace(self, goal=goal, request=request, notes=kept, todos=todos)

    def time_of(self, event: Event) -> int:
        """What decides whether an event is newer than another. A postdated one counts as the newest so far."""
        if not event.postdated:
            return event.time
        return 0 if self.latest is None else self.latest

    def lookups_before(self, event: Event) -> list[Lookup]:
        """The lookups that are recent enough for `event` to be speaking of them."""
        return [each for each in self.lookups if event.position - each.position <= _LOOKUPS_WITHIN]

    def update(self, reading: Reading) -> list[Note]:
        """Returns what was noted."""
        event = reading.event
        if event.kind == TASK:
            self.delegated |= bool(event.data["parent"])
        if event.postdated:
            event = structs.replace(event, time=self.time_of(event))
        elif event.message.role and (self.latest is None or event.time > self.latest):
            self.latest = event.time
        message = event.message
        match message.role:
            case "user":
                found = self._user(event, reading)
            case "assistant":
                found = self._assistant(event, reading)
            case "tool":
                found = self._results(event)
                if message.text:
                    found += self._user(event, reading)
            case "record":
                found = self._record(event, message)
                for note in found if reading.statements else ():
                    note.quotes = (quotes.whole(note.text, reading.statements[0].id),)
            case _:
                return []
        self.question = reading.closing_question
        for note in found:
            note.event, note.time = event.id, event.time
            if note.section == "done" and self.asked:
                *note.also, note.request = self.asked
            if message.name and message.role in ("user", "assistant") and not message.calls:
                note.speaker, note.text = message.name, f"{message.name[:60]}: {note.text}"
                note.quotes = quotes.shifted(note.quotes, len(message.name[:60]) + 2)
            if note.section in _KEPT:
                self._keep(note)
            elif note.section == "goal":
                self.reviewing = reviews.is_about_one(note.text)
        return found

    def _keep(self, note: Note) -> None:
        key, kept = note.key or note.text, self.notes.setdefault(note.section, [])
        for index, old in enumerate(kept):
            if (old.key or old.text) == key:
                if old.time > note.time:
                    return
                del kept[index]
                break
        kept.append(note)
        if len(kept) > _KEPT[note.section]:
            # The first constraints come with the goal and outlast later ones. The newest note always stays.
            start = 4 if note.section == "constraints" else 0
            del kept[min(range(start, len(kept) - 1), key=lambda i: kept[i].weight + i * notes.RECENCY)]

    def _user(self, event: Event, reading: Reading) -> list[Note]:
        if not (text := reading.words):
            return []
        self._hear(text, 40)
        found = notes.of_statements(reading.statements)
        for statement in [each for each in reading.statements if each.change]:
            stated = [note for name in ("constraints", "decisions", "facts") for note in self.notes.get(name, ())]
            earlier = [note for note in stated if note.time <= event.time and (note.section != "facts" or note.stated)]
            self._end(event.session, notes.changed_by(statement, earlier, found))

        def as_said(limit: int, weight: float) -> Note:
            words = clip(text, limit)
            return Note("goal", words, weight, "", event.id, event.time, quotes=quotes.locate(words, reading.sentences))

        first = self.goal is None or (self.goal.weight == 0 and substantial(text))
        if first:
            self.goal = as_said(600, _FIRST_GOAL if substantial(text) else 0.0)
        latest = self.request is None or self.request.time <= event.time
        line, named = exchanges.request(reading, {q.id for note in found if note.weight > 0.5 for q in note.quotes})
        answer = [] if found else notes.of_answer(reading, self.question)
        goes_on = not substantial(line) and (self.question or exchanges.goes_on(text))
        if exchanges.says_what(line) and not (goes_on or answer):
            found.insert(0, Note("goal", line, 1.0 if first else _later_request(line), quotes=named))
            corrects = len(self.talk) > 1 and exchanges.objects(text, self.talk[-2])
            asked = [*self.asked[-_CORRECTED:], event.id] if corrects else [event.id]
        elif found or (self.worked and not (goes_on or answer)):
            asked = [event.id]  # What follows a new rule, or "commit this", is no outcome of the request before it.
        else:
            asked = self.asked
        if latest:
            self.request, self.asked, self.worked = as_said(300, 0.0), asked, 0
        return found + answer

    def _end(self, session: str, ended: list[Note]) -> None:
        """The goal may have their sentences too."""
        if ended:
            self.notes = {name: [note for note in kept if note not in ended] for name, kept in self.notes.items()}
            self.goal = self.without(session, {quote.id for note in ended for quote in note.quotes}).goal

    def _assistant(self, event: Event, reading: Reading) -> list[Note]:
        found, message = [], event.message
        if reading.words:
            self._hear(reading.words, 20)
            turn = self.request.event if self.request else "start"
            found = notes.of_assistant(reading, turn, self.worked)
        for call in message.calls:
            self.worked += 1
            if calls.PLANNING_TOOL.search(call.name) and self._todo_call(event, call):
                continue
            waiting = self.pending.setdefault(call.id[:100], [])
            waiting[:] = [*waiting[-7:], attempt := notes.pending_call(call, event.id)]
            if not attempt.place:
                self.lookups = []
            if len(self.pending) > _PENDING:
                del self.pending[next(iter(self.pending))]
            arguments = call.arguments if isinstance(call.arguments, dict) else {"": call.arguments}
            for name, value in arguments.items():
                text = flatten(value)
                short = len(text) <= 300 or not isinstance(value, str)
                self._notice(text, self.used if short else self.shown, 20, name[:30] if " " not in text else "")
        return found

    def _results(self, event: Event) -> list[Note]:
        found = []
        for result in event.message.results:
            if (listed := listings.read(result.text)) is None:
                self._notice(result.text, self.shown, 60)
            else:
                self._list(listed)
            if not (waiting := self.pending.get(result.id[:100])):
                continue
            call = waiting.pop(0)
            if not waiting:
                del self.pending[result.id[:100]]
            told = outcome.of(result, call.action)
            if told.failed:
                found.append(notes.of_failure(call, told))
                self.failing[call.key] = call.action.steps
            elif told.kind == "worked":
                mended = self._mend(call)
                found = [note for note in found if note.key not in mended]
                found += self._delete(call.deletes) + notes.of_success(call, result)
                if call.place:
                    earlier = self.lookups_before(event)[1 - _LOOKUPS_WITHIN :]
                    self.lookups = [*earlier, Lookup(event.position, result.id[:100], call.place)]
        standing = {note.key for note in (*found, *self.notes.get("failures", ()))} if self.failing else ()
        self.failing = {key: steps for key, steps in self.failing.items() if steps and key in standing}
        return found

    def _mend(self, call: PendingCall) -> set[str]:
        """Drop the failures that this success puts right. Returns their keys."""
        self.failing = {key: calls.unproven(steps, call.action.steps) for key, steps in self.failing.items() if steps}
        mended = {call.key, *(key for key, steps in self.failing.items() if not steps)}
        if failures := self.notes.get("failures"):
            failures[:] = [note for note in failures if note.key not in mended]
        return mended

    def _delete(self, paths: list[str]) -> list[Note]:
        """Takes those files out of the outputs."""
        outputs = self.notes.get("outputs", [])
        gone = [note for note in outputs if any(deletions.covers(path, note.key) for path in paths)]
        outputs[:] = [note for note in outputs if note not in gone]
        return [Note(DELETED, note.text, 1.0, note.key) for note in gone]

    def _record(self, event: Event, message: Message) -> list[Note]:
        kind, data = event.kind.lower(), event.data
        self._notice(message.text, self.used, 20)
        if kind == "goal":
            text = records.title(data) if not isinstance(data, dict) or len(data) == 1 else message.text
            if self.goal is None or self.goal.weight < 1 or self.goal.time <= event.time:
                self.goal = Note("goal", clip(text, 600), 1.0, "", event.id, event.time)
            return [Note("goal", one_line(text, 240), 1.0, "recorded")]
        if kind in ("todo", "plan"):
            items = records.todo_list(data)
            self._set_todos(event, [data] if items is None else items, whole=items is not None)
            return [Note("done", one_line(records.title(data), 200), _FINISHED)] if records.closed(data) else []
        if kind == "artifact":
            place = (records.places(data) if isinstance(data, dict) else []) or [records.title(data)[:300]]
            more = isinstance(data, dict) and len(data) > 1
            return [Note("outputs", one_line(message.text if more else place[0], 300), _ARTIFACT, place[0])]
        text = records.title(data) if isinstance(data, dict) and len(data) == 1 and "text" in data else message.text
        if kind in _RECORDED:
            return [Note(_RECORDED[kind], one_line(text, 300), _OBSERVED if kind == "observation" else _DECLARED)]
        return [Note("facts", one_line(f"{event.kind}: {text}", 200), _OTHER_RECORD)]

    def _todo_call(self, event: Event, call: Call) -> bool:
        """Agents' planning tools either rewrite the whole list, or add and close numbered items."""
        arguments = call.arguments
        if not isinstance(arguments, dict):
            return False
        number = next((str(value) for key, value in arguments.items() if key.lower().endswith("id")), None)
        if (items := records.todo_list(arguments)) is not None:
            self._set_todos(event, items, whole=True)
        elif number is not None and "status" in arguments:
            for todo in [todo for todo in self.todos if todo.number == number]:
                todo.status = str(arguments["status"])[:20]
                if records.closed(arguments):
                    self.todos.remove(todo)
        elif re.search("(?i)create|add", call.name):
            self.todos_made += 1
            self._set_todos(event, [arguments | {"id": number or self.todos_made}], whole=False)
        else:
            return False
        return True

    def _set_todos(self, event: Event, items: list[Any], whole: bool) -> None:
        if whole and event.time < self.todos_time:
            return
        if whole:
            self.todos = []
        self.todos_time = max(self.todos_time, event.time)
        for item in items[:200]:
            number = str(item.get("id", ""))[:40] if isinstance(item, dict) else ""
            status = str(item.get("status", ""))[:20] if isinstance(item, dict) else ""
            todo = Todo(one_line(records.title(item), TODO_CHARACTERS), event.id, number, status)
            same = [old for old in self.todos if old.text == todo.text or (number and old.number == number)]
            if records.closed(item):
                self.todos = [old for old in self.todos if old not in same]
            elif same:
                same[0].status = status
                same[0].text = (
                    todo.text if not isinstance(item, dict) or item.keys() - {"id", "status"} else same[0].text
                )
            elif todo.text:
                self.todos.append(todo)
        # The next ones to do matter most, and so do the ones just added.
        del self.todos[_TODOS - 10 : -10]

    def _hear(self, text: str, most: int) -> None:
        self._notice(text, self.used, most)
        self.talk = [*self.talk[1 - _TALK :], text[:_TALK_LENGTH]]

    def _list(self, listed: listings.Listed) -> None:
        used, shown = self.used, self.shown
        labels = {name: label for name, (label, _) in reversed(listed.items())}
        for name in _surplus(labels, _LISTED):
            del labels[name]
        # The few that an earlier result also had are likely to be needed, as an ordered item among its variants is.
        again = [name for name in labels if name in shown and listed[name][1]]
        for name in again if len(again) * _FEW_AGAIN <= len(labels) else ():
            used[name] = shown.pop(name)
        for name, label in labels.items():
            home = used if name in used else shown
            home[name] = home.pop(name, "") or label
            if len(description := listed[name][1]) > len(self.named.get(name, "")) // 2:
                self.named[name] = description  # A passing mention does not replace a full description.
        self._forget()

    def _forget(self) -> None:
        if len(self.used) > _USED:
            for name in list(self.used)[:-_USED]:
                del self.used[name]
                self.named.pop(name, None)
        for name in _surplus(self.shown, _SHOWN):
            del self.shown[name]
            self.named.pop(name, None)

    def _notice(self, text: str, among: dict[str, str], most: int, label: str = "") -> None:
        text, used, shown = text[:_SCANNED], self.used, self.shown
        # Reversed, since what a text names first is usually its subject, and the newest are kept longest.
        if not (names := identifiers(text)):
            return
        if among is shown:  # In a listing, paths and ids matter more than names in code.
            names.sort(key=lambda name: "/" not in name and name.replace(".", "").replace("_", "").isalpha())
            # A bare number means nothing to a reader without the name of its field.
            names = [
                name
                for name in names[:most]
                if not name.replace(".", "").isdigit() or label or (not listings.is_amount(name) and _label(text, name))
            ]
        for name in reversed(names[:most]):
            home = used if name in used else among
            known = used.pop(name, None) or shown.pop(name, None)
            home[name] = known or label or _label(text, name)
        self._forget()


def _surplus(labels: dict[str, str], limit: int) -> list[str]:
    """The names to drop to come within `limit`: the oldest, sparing the last few of each label while it can."""
    if (excess := len(labels) - limit) <= 0:
        return []
    left, going, spared = Tally(labels.values()), [], []
    for name, label in labels.items():
        if left[label] <= _FEW:
            spared.append(name)
            continue
        left[label] -= 1
        going.append(name)
        if len(going) == excess:
            break
    return (going + spared)[:excess]


def _label(text: str, name: str) -> str:
    """The field that holds `name`, where `text` is JSON or has `field=value`."""
    at = text.find(name)
    before = text[max(0, at - 36) : at]
    if not before.endswith((': "', ': ["', ':"', '": ', "=")):
        return ""
    field = before.rstrip(':"[= ').rpartition(" " if before[-1] == "=" else '"')[2]
    return field if field.isidentifier() else ""


def _later_request(line: str) -> float:
    """Its weight: from 0.3 to 0.6, since a longer request says more, and none may rival the session's goal."""
    return 0.3 + min(len(line), 120) / 400
