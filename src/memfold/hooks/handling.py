"""What a hook does: log the transcript's new lines, and say what the agent should know."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct, field

from memfold.client.memory import Memory
from memfold.client.operator import Operator
from memfold.embedded import projects
from memfold.engine.events import fingerprint
from memfold.engine.private_text import without
from memfold.engine.secrets import MASK
from memfold.hooks import bookmarks, exclusions, files
from memfold.hooks.bookmarks import Bookmark
from memfold.projections import questions
from memfold.projections.results import Told

_SMALL_BACKLOG = 2_000_000
"""In bytes of transcript. So much is logged before the answer, which may depend on it. More is logged afterwards."""

Reply = Callable[[str, str], bool]
"""Gives the hook its text and any fault, and says whether it was still waiting."""


class HookEvent(Struct, frozen=True):
    session_id: str
    cwd: str
    name: str = field(name="hook_event_name")
    transcript_path: str | None = None
    source: str = ""
    prompt: str = ""
    workspace: str = ""
    """From Cursor, the folder that it has open."""


class _Session(Struct):
    """It stays with the `project` in which it began, wherever the agent goes."""

    project: str
    told: Told = field(default_factory=Told)


def handle(event: HookEvent, reply: Reply) -> None:
    path = files.made("sessions") / fingerprint(event.session_id).hex()
    known = _load(path)
    if known and event.workspace not in ("", known.project):
        known = None
    session = known or _save(path, _Session(event.cwd))
    scope = projects.scope_of(projects.project_root(session.project))
    # It is marked before the store is opened, so that a later hook catches up if that fails.
    behind = [bookmarks.mark(Path(event.transcript_path), scope)] if event.transcript_path else []
    if excluded := projects.excluded_by(session.project):
        exclusions.note(excluded)
        for each in behind:
            each.skip()
        reply("", "")
        return
    if event.name == "SessionStart" or not known:  # The others first: a fork may have copied erased lines from one.
        behind = [*(each for each in bookmarks.behind(scope) if each not in behind), *behind]
    early = [each for each in behind if each.unread() <= _SMALL_BACKLOG or event.source == "compact"]
    with Memory(projects.user_store(), scope=scope) as memory:
        event = _masked(event, memory)
        fault = _log(memory, event, session.project, early, wait=True)
        text, told = _tell(memory, event, session.told)
        if news := told != session.told:
            _save(path, _Session(session.project, told))  # First, since the next hook can follow at once.
        if not reply(text, fault) and news:
            _save(path, session)
        _log(memory, event, session.project, [each for each in behind if each not in early], wait=False)
    if event.name == "SessionStart":
        for file in path.parent.iterdir():
            files.drop_if_old(file)


def _masked(event: HookEvent, memory: Memory) -> HookEvent:
    """Its words go to the worker through Redis, and so into Redis's files."""
    prompt = without(event.prompt, MASK, typed=True)
    return msgspec.structs.replace(event, prompt=Operator(memory).masked(prompt))


def _log(memory: Memory, event: HookEvent, project: str, behind: list[Bookmark], *, wait: bool) -> str:
    """Returns the last fault. A transcript that cannot be logged must not cost the agent its briefing."""
    fault = ""
    for bookmark in behind:
        try:
            end = event.name == "SessionEnd" and str(bookmark.transcript) == event.transcript_path
            bookmark.catch_up(memory, project, wait=wait, end=end)
        except Exception as error:
            fault = files.fault(event.name, error)
    return fault


def _tell(memory: Memory, event: HookEvent, told: Told) -> tuple[str, Told]:
    if event.name not in ("SessionStart", "UserPromptSubmit"):
        return "", told
    occasion = "prompt" if event.name == "UserPromptSubmit" else "compact" if event.source == "compact" else "start"
    before = Told() if event.source == "clear" else told
    return Operator(memory).ask(questions.Tell(event.session_id, before, occasion, event.prompt))


def _load(path: Path) -> _Session | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Session)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _save(path: Path, session: _Session) -> _Session:
    files.replace(path, msgspec.json.encode(session))
    return session
