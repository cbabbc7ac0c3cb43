"""What is worth noting in an event, found with no model. The work state and extractive summaries are made of these."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from memfold.engine.formats.messages import Call, Result, flatten
from memfold.engine.tokens import clip
from memfold.projections.text import senses
from memfold.projections.text.prose import Cues, lowered, one_line, sentences, substantial
from memfold.projections.text.senses import Sense
from memfold.projections.text.terms import terms
from memfold.projections.text.voice import own_sentences
from memfold.projections.work_state import excerpts

_SECTIONS = {
    **dict.fromkeys(("rule", "preference", "constraint"), ("constraints", 0.8)),
    **dict.fromkeys(("decision", "choice"), ("decisions", 0.75)),
    "fact": ("facts", 0.4),
}
_RESOLVED = Cues("decided|decision is|ll go with|we'll use|we will use|re going with|m going with|i chose|settled on")
_FINDING = Cues("root cause|issue is|issue was|problem is|problem was|bug is|bug was|turns out|caused by|원인은|原因")
_NARRATION = Cues("let me|let's|i'll|i will|i need to|i'm going to|now i")
_REPORT = Cues("been|now|pass|passes|했|완료|已|ました")
_PAST = re.compile(r"[a-z]{2}ed\b")
_OBJECTION = re.compile(r"(?i)(?:no|nope|not|wrong|actually|wait|undo|revert|again|still)\b|아니|不对|不是|いや|違")
_ERROR = re.compile(
    r"(?i)\W*(?:(?:tool_use_)?error\b(?!\W{1,4}(?:null|false|0|none))|traceback|fatal\b|exception\b|failed\b|fail:"
    r"|\w+(?:error|exception):|permission denied)"
)
_EXIT = re.compile(r"xit(?:ed with)?[ _]code\W{1,3}[1-9]")
_CAUSE = re.compile(r"(?im)^.{0,200}?(?:error|fail|denied|not found|cannot|undefined|invalid|timed out).*$")
_COMMIT = re.compile(r"(?m)^\[[\w./-]+ (?:\(root-commit\) )?([0-9a-f]{7,12})\] (.+)")
_LABEL = re.compile(r"(?i)^\s*(?:error|failed):\s*")
_TAGS = re.compile(r"</?\w+_error>")
_WRITES = re.compile(r"(?i)write|edit|creat|save|patch|append|export")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+")
_CHANGES = frozenset({"add", "create", "delete", "deploy", "remove", "send", "set", "submit", "update"})
_LOOKS = re.compile(
    "get|list|read|search|find|fetch|look|lookup|query|check|view|show|describe|inspect|browse|open|retrieve|load"
    "|calculate|compute|convert|count|run|exec|execute|shell|bash|wait|status|info|details|output"
)
_PATCHED = re.compile(r"(?m)^(?:\*\*\* (?:Add|Update) File: |\+\+\+ b/)(.+)")
_PLACE = re.compile(r"(?i)path|^file(?:_?name)?$|^url$|^uri$|^location$")
_TITLES = ("text", "content", "step", "subject", "title", "task", "description", "goal", "name")
_REASONS = ("reason", "why", "because", "rationale")
_SHORT_OBJECTION = 32
_LONGEST_FIELD = 80
_CLOSED = {"done", "completed", "complete", "closed", "cancelled", "canceled", "deleted"}

# The weights of notes. When room is short the lightest goes first, so they rank what would be hardest to find again.
_COMMITTED, _ACHIEVEMENT, _CHANGE_OF_MIND, _CHANGED_SOMETHING = 0.9, 0.85, 0.8, 0.7
_CONCLUSION, _REMARK_ON_WORK, _FILE_WRITTEN, _FAILURE = 0.6, 0.55, 0.45, 0.4
_ANSWER, _QUESTION, _STUMBLE, _LOOKED_UP = 0.3, 0.3, 0.15, 0.15
RECENCY = 0.04
"""What a note gains on each one before it, so that a heavy but old one gives way in the end."""


class Note(Struct, array_like=True):
    """A later note with the same section and `key` replaces this one. `weight` is from 0 to 1."""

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

    def __post_init__(self) -> None:
        self.weight = float(self.weight)  # As it is once saved and loaded, so that rows do not depend on batching.


class Attempt(Struct, array_like=True):
    """A call that waits for its result."""

    label: str
    paths: list[str]
    changes: bool
    event: str = ""


def of_senses(said: list[Sense]) -> list[Note]:
    found = []
    for sense in said:
        if sense.kind in _SECTIONS and not sense.withdraws:
            section, weight = _SECTIONS[sense.kind]
            found.append(Note(section, sense.text, weight, stated=True))
    return found[:6]


def ended_by(note: Note, said: list[Sense], speaker: str) -> bool:
    """Whether its speaker has plainly changed their mind."""
    text = note.text.removeprefix(f"{speaker[:60]}: ")
    return note.speaker == speaker and any(sense.text != text and senses.ends(text, sense) for sense in said)


def changes_to(kept: list[Note], said: list[Sense], noted: list[Note], speaker: str) -> list[Note]:
    """The sentences that end one of those notes or may do. One that is `noted` already only learns what it doubts."""
    found = []
    for sense in said:
        others = [note for note in kept if note.text.removeprefix(f"{speaker[:60]}: ") != sense.text]
        ended = [note for note in others if ended_by(note, [sense], speaker)]
        doubted = [] if ended else [note for note in others if senses.doubts(note.text, sense)]
        if not (old := ended or doubted):
            continue
        if not (new := next((note for note in noted if note.text == sense.text), None)):
            found.append(new := Note(old[0].section, sense.text, _CHANGE_OF_MIND, stated=True))
        if doubted:
            new.doubts = doubted[-1].text
    return found


def request(text: str, noted: list[Note]) -> str:
    """What the user asks for. A constraint has a line of its own, so that it can end while the request stands."""
    parts = excerpts.telling(own_sentences(text))
    parts = [part for part in parts if not excerpts.small_talk(part)] or (parts if len(parts) == 1 else [])
    apart = [note.text.lower() for note in noted if note.weight > 0.5]
    return excerpts.lead([part for part in parts if not any(part.lower() in text for text in apart)], 200)


def objects(text: str, before: str) -> bool:
    """Whether a request takes back the answer `before`, and so does not start other work."""
    if not _OBJECTION.match(text):
        return False
    return len(text) < _SHORT_OBJECTION or len(set(terms(text[:300])).intersection(terms(before))) >= 2


def of_assistant(text: str, turn: str, final: bool, worked: bool) -> list[Note]:
    """`turn` names the request being answered: only the last report on it is kept."""
    lower, notes = lowered(text[:1500]), list[Note]()
    report = final and not _NARRATION(lower[:160].replace("let me know", ""))
    noted = _RESOLVED(lower) or _FINDING(lower)
    if not (report or noted):
        return notes
    parts = sentences(text[:1500])
    if noted:
        for part in parts:
            if 25 < len(part) < 300 and part[-1] not in "?:":
                if _FINDING(lowered(part)):
                    notes.append(Note("facts", part, _CONCLUSION))
                elif _RESOLVED(lowered(part)):
                    notes.append(Note("decisions", part, _CONCLUSION))
    if report:
        told = [part for part in excerpts.telling(parts[:10]) if part[-1] not in "?？"]
        told = [part for part in told if not excerpts.pleasantry(part)] or told
        told = [part for part in told[:6] if not _NARRATION(lowered(part))] or [p for p in parts[:1] if "pass" in p]
        if substantial(line := excerpts.lead(told, 220)):
            achieved = _PAST.search(line) or _REPORT(lowered(line))
            weight = _ANSWER if not worked else _ACHIEVEMENT if achieved else _REMARK_ON_WORK
            notes.append(Note("done", line, weight, turn, final=True))
        if parts and parts[-1][-1] in "?？" and not excerpts.pleasantry(parts[-1]):
            notes.append(Note("questions", excerpts.lead(parts[-1:], 200), _QUESTION, "open"))
    return notes[-4:]


def attempt(call: Call, event: str) -> Attempt:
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
    return Attempt(f"{call.name[:60]}({one_line(label, 110)})", paths, _changes(call.name, first), event)


def _changes(tool: str, first: Any) -> bool:
    """Whether a tool seems to change something: "archive_ticket" is given an id, and has no word for looking."""
    words = [word.lower() for word in _NAME_WORD.findall(tool[-100:].rpartition("__")[2])]
    if not _CHANGES.isdisjoint(words[:1]):
        return True
    if any(map(_LOOKS.fullmatch, words)):
        return False
    named = len(words) > 1 and isinstance(first, str | int) and " " not in str(first) and not str(first).isalpha()
    return not _CHANGES.isdisjoint(words) or (named and bool(first))


def places(data: dict[str, Any]) -> list[str]:
    return [value[:300] for key, value in data.items() if isinstance(value, str) and value and _PLACE.search(key)]


def failed(result: Result) -> bool:
    return result.failed or bool(_ERROR.match(result.text, 0, 200) or _EXIT.search(result.text, 0, 160))


def of_failure(call: Attempt, result: Result) -> Note:
    text = _TAGS.sub("", result.text[:3000])
    causes = _CAUSE.findall(text)
    cause = (causes[-1] if "Traceback" in text else causes[0]) if causes else text
    stumble = "(/" in call.label  # On a file, it is nearly always put right at once in another way.
    cause = excerpts.lead(sentences(one_line(_LABEL.sub("", cause), 400)), 140) or one_line(cause, 140)
    also = [call.event] if call.event else []
    return Note("failures", f"{call.label} failed: {cause}", _STUMBLE if stumble else _FAILURE, call.label, also=also)


def of_success(call: Attempt, result: Result) -> list[Note]:
    text = result.text.strip()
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


def title(data: Any) -> str:
    """The words of a recorded goal, to-do or decision."""
    if isinstance(data, dict):
        data = next((data[key] for key in _TITLES if isinstance(data.get(key), str)), data)
    return flatten(data).strip()


def with_reason(decision: Any) -> str:
    """The words of a recorded decision, and why it was made."""
    text = title(decision)
    reasons = [flatten(decision[key]) for key in _REASONS if key in decision] if isinstance(decision, dict) else []
    return f"{text} (reason: {reasons[0]})" if reasons and reasons[0] not in text else text


def closed(todo: Any) -> bool:
    return isinstance(todo, dict) and (todo.get("done") is True or str(todo.get("status")).lower() in _CLOSED)


def todo_list(data: Any) -> list[Any] | None:
    """The whole list, if `data` holds one."""
    if isinstance(data, dict):
        return next(
            (data[key] for key in ("todos", "plan", "steps", "tasks", "items") if type(data.get(key)) is list), None
        )
    return data if isinstance(data, list) else None
