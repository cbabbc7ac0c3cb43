"""What is worth noting in an event, found with no model. The work state and extractive summaries are made of these."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from memfold.engine.formats.messages import Call, Result, flatten
from memfold.engine.tokens import clip
from memfold.projections.text.prose import Cues, lead, lowered, one_line, sentences, substantial
from memfold.projections.text.terms import terms

_CONSTRAINT = Cues(
    "must|never|do not|don't|should not|shouldn't|make sure|no more than|no later than|at most|only use|use only"
    "|not allowed|deadline is|budget is|from now on|under no"
    "|반드시|절대|지 마|지마|항상|必须|不要|不能|务必|必ず|ないで|禁止"
)
_COMMAND = ("always ", "avoid ", "keep ", "only ", "ensure ")
_NO_CONSTRAINT = re.compile(
    r"\b(?:i|we|they|it) (?:really |still )?(?:don't|do not) (?!want)|never mind|must have been|n't be (?:too|that)"
)
_DECISION = Cues(
    "decided|decision is|let's go with|ll go with|let's use|let's switch|let's keep|stick with|we'll use|we will use"
    "|re going with|m going with|we chose|i chose|settled on|agreed to|agreed on|agreed that|we switch|we switched"
    "|i switched|re switching|switch back|결정했|결정합|기로 했|기로 하|기로 합|决定|改用|に決め|ことにし"
)
_CHANGE = Cues(
    "instead|no longer|anymore|any more|after all|actually|change of plan|rather than|scratch that|is lifted|is now"
    "|are now|can now|may now|ok to|okay to|fine to|대신|말고|이제|改为|改成|不再|代わり"
)
_CONTRAST = re.compile(r", not |\b(?:can|may)\b.{0,80}\bnow\b")
_FINDING = Cues("root cause|issue is|issue was|problem is|problem was|bug is|bug was|turns out|caused by|원인은|原因")
_STATEMENT, _VALUE = Cues("is|are|입니다|예요|이에요|です|是"), re.compile(r"[\d_/]")
_NARRATION = Cues("let me|let's|i'll|i will|i need to|i'm going to|now i")
_REPORT = Cues(
    "added|fixed|implemented|updated|removed|created|changed|replaced|renamed|moved|refactored|resolved|completed"
    "|merged|booked|cancelled|sent|been|now|pass|passes|했|완료|已|ました"
)
_PLEASANTRY = re.compile(
    r"(?i)(?:thank|you're (?:welcome|right|absolutely)|great|perfect|sure|ok|done|excellent|good|certainly|hi\b|hello"
    r"|i (?:understand|apologi[sz]e|can help)|let me know|if you|is there anything|here's|here is|here are"
    r"|summary|interesting|all (?:done|green|set|(?:\w+ )?tests)|both (?:tests )?pass)"
)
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
_CHANGES = re.compile(
    r"(?i)(?:^|_)(?:book|cancel|creat|delet|deploy|order|pay|refund|remov|send|submit|transfer|updat)"
)
_PATCHED = re.compile(r"(?m)^(?:\*\*\* (?:Add|Update) File: |\+\+\+ b/)(.+)")
_PLACE = re.compile(r"(?i)path|^file(?:_?name)?$|^url$|^uri$|^location$")
_TITLES = ("text", "content", "step", "subject", "title", "task", "description", "goal", "name")
_CLOSED = {"done", "completed", "complete", "closed", "cancelled", "canceled", "deleted"}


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

    def __post_init__(self) -> None:
        self.weight = float(self.weight)  # As it is once saved and loaded, so that rows do not depend on batching.


class Attempt(Struct, array_like=True):
    """A call that waits for its result."""

    label: str
    paths: list[str]
    changes: bool


def of_user(text: str) -> list[Note]:
    notes = []
    for part in sentences(text):
        if len(part) > 300 or part[-1] in "?？:" or len(part) < 6:
            continue
        lower = lowered(part)
        if _DECISION(lower):
            notes.append(Note("decisions", part, 0.75))
        elif (_CONSTRAINT(lower) or lower.removeprefix("please ").startswith(_COMMAND)) and not _NO_CONSTRAINT.search(
            lower
        ):
            # Deep in a pasted document, a "must" is seldom a standing instruction.
            notes.append(Note("constraints", part, 0.8 if len(text) < 1000 else 0.4))
        elif len(text) < 600 and _VALUE.search(lower) and _STATEMENT(lower):
            notes.append(Note("facts", part, 0.4))
    return notes[:6]


def corrections(text: str, standing: list[Note]) -> list[Note]:
    """Sentences that seem to change a constraint or a decision. It is a guess, so they join it and end nothing."""
    found = []
    for part in sentences(text) if standing and len(text) < 1000 else ():
        if len(part) > 300 or part[-1] in "?？:" or not (_CHANGE(lower := lowered(part)) or _CONTRAST.search(lower)):
            continue
        said = set(terms(part))
        for old in reversed(standing):
            about = set(terms(old.text))
            if old.text != part and len(said & about) >= max(2, min(len(said), len(about)) / 3):
                found.append(Note(old.section, part, max(old.weight, 0.85)))
                break
    return found[:3]


def request(text: str, noted: list[Note]) -> str:
    """What the user asks for. A constraint has a line of its own, so that it can end while the request stands."""
    parts = [part for part in sentences(text[:1200]) if substantial(part) or not _PLEASANTRY.match(part)]
    parts = [part for part in parts if not part.istitle() or not part.isalpha()] or parts  # Bare headings.
    apart = {note.text for note in noted if note.weight > 0.5}
    return lead([part for part in parts if part not in apart], 200)


def of_assistant(text: str, turn: str, final: bool, worked: bool) -> list[Note]:
    """`turn` names the request being answered: only the last report on it is kept."""
    lower, notes = lowered(text[:1500]), list[Note]()
    report = final and not _NARRATION(lower[:160].replace("let me know", ""))
    noted = _DECISION(lower) or _FINDING(lower)
    if not (report or noted):
        return notes
    parts = sentences(text[:1500])
    for part in parts if noted else ():
        if 25 < len(part) < 300 and part[-1] not in "?:":
            if _FINDING(lowered(part)):
                notes.append(Note("facts", part, 0.6))
            elif _DECISION(lowered(part)):
                notes.append(Note("decisions", part, 0.6))
    if report:
        told = [p for p in parts[:10] if p[-1] not in "?？" and not (len(p) < 70 and _PLEASANTRY.match(p))]
        told = [part for part in told[:6] if not _NARRATION(lowered(part))] or [p for p in parts[:1] if "pass" in p]
        if substantial(line := lead(told, 220)):
            notes.append(Note("done", line, (0.55 + 0.3 * _REPORT(lowered(line))) if worked else 0.3, turn))
        if parts and parts[-1][-1] in "?？" and not _PLEASANTRY.match(parts[-1]):
            notes.append(Note("questions", clip(parts[-1], 200), 0.3, "open"))
    return notes[-4:]


def attempt(call: Call) -> Attempt:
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
    return Attempt(f"{call.name[:60]}({one_line(label, 110)})", paths, bool(_CHANGES.search(call.name)))


def places(data: dict[str, Any]) -> list[str]:
    return [value[:300] for key, value in data.items() if isinstance(value, str) and value and _PLACE.search(key)]


def failed(result: Result) -> bool:
    return result.failed or bool(_ERROR.match(result.text, 0, 200) or _EXIT.search(result.text, 0, 160))


def of_failure(call: Attempt, result: Result) -> Note:
    text = _TAGS.sub("", result.text[:3000])
    causes = _CAUSE.findall(text)
    cause = (causes[-1] if "Traceback" in text else causes[0]) if causes else text
    stumble = "(/" in call.label  # On a file, it is nearly always put right at once in another way.
    return Note(
        "failures", f"{call.label} failed: {one_line(_LABEL.sub('', cause), 140)}", 0.15 if stumble else 0.4, call.label
    )


def of_success(call: Attempt, result: Result) -> list[Note]:
    text = result.text.strip()
    if call.paths:
        return [Note("outputs", path, 0.45, path) for path in call.paths]
    if "] " in text[:2000] and (commits := _COMMIT.findall(text[:2000])):
        return [Note("done", f"Committed {hash}: {clip(subject, 140)}", 0.9) for hash, subject in commits[:3]]
    gist = _gist(text)
    if call.changes:
        return [Note("done", f"{call.label} → {gist or 'ok'}", 0.7, call.label)]
    return [Note("facts", f"{call.label} → {gist}", 0.15, call.label)] if gist else []


def _gist(text: str) -> str:
    """A short result as it is, or the plain fields of a JSON object."""
    if text[:1] == "{" and 160 < len(text) < 20_000:
        try:
            fields = msgspec.json.decode(text).items()
        except (ValueError, RecursionError):
            return ""
        return one_line(", ".join([f"{k}={v}" for k, v in fields if isinstance(v, str | int | float)]), 160)
    return one_line(text, 160) if len(text) <= 160 and text.count("\n") < 2 else ""


def title(data: Any) -> str:
    """The words of a recorded goal, to-do or decision."""
    if isinstance(data, dict):
        data = next((data[key] for key in _TITLES if isinstance(data.get(key), str)), data)
    return flatten(data).strip()


def closed(todo: Any) -> bool:
    return isinstance(todo, dict) and (todo.get("done") is True or str(todo.get("status")).lower() in _CLOSED)


def todo_list(data: Any) -> list[Any] | None:
    """The whole list, if `data` holds one."""
    if isinstance(data, dict):
        return next(
            (data[key] for key in ("todos", "plan", "steps", "tasks", "items") if type(data.get(key)) is list), None
        )
    return data if isinstance(data, list) else None
