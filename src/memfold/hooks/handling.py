"""What a hook does: log the transcript's new lines, and say what the agent should know."""

import time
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
from memfold.engine.times import SECOND
from memfold.hooks import bookmarks, branch, exclusions, files, missed, telling
from memfold.hooks.bookmarks import Bookmark
from memfold.hooks.event import HookEvent
from memfold.projections.results import Told

_SMALL_BACKLOG = 2_000_000
"""In bytes of transcript. So much is logged before the answer, which may depend on it. More is logged afterwards."""

Reply = Callable[[str, str], bool]
"""Gives the hook its text and any fault, and says whether it was still waiting."""


class _Session(Struct):
    """It stays with the `project` in which it began, wherever the agent goes."""

    project: str
    told: Told = field(default_factory=Told)
    told_at: float = 0
    """When text was last added to it, in seconds."""


def handle(event: HookEvent, reply: Reply) -> None:
    path = files.folder() / "sessions" / fingerprint(event.session_id).hex()
    known = _load(path)
    if known and event.workspace not in ("", known.project):
        known = None
    session = known or _Session(event.cwd)
    scope = projects.scope_of(projects.project_root(session.project))
    excluded = projects.excluded_by(session.project)
    try:  # It is marked before the store is opened, so that a later hook catches up if that fails.
        behind = [bookmarks.mark(Path(event.transcript_path), scope)] if event.transcript_path else []
        if not known:
            _save(path, session)
    except OSError:
        if event.transcript_path and not excluded:
            missed.note(Path(event.transcript_path), scope)
        raise
    if excluded:
        exclusions.note(excluded)
        for each in behind:
            each.skip()
        reply("", "")
        return
    if event.name == "SessionStart" or not known:  # The others first: a fork may have copied erased lines from one.
        behind = [*(each for each in bookmarks.behind(scope) if each not in behind), *behind]
    if event.name == telling.FAILURE:  # The advice needs nothing of this turn, which is logged whole when it ends.
        behind = []
    early = [each for each in behind if each.unread() <= _SMALL_BACKLOG or event.source == "compact"]
    with Memory(projects.user_store(), scope=scope) as memory:
        event = _masked(event, memory)
        fault, back_to = _log(memory, event, session.project, early, wait=True)
        if back_to is not None and back_to < session.told_at * SECOND:  # The rewind took what it was told, too.
            session = _save(path, _Session(session.project))
        text, told = telling.tell(memory, event, session.told)
        if news := told != session.told:  # It is saved first, since the next hook can follow at once.
            _save(path, _Session(session.project, told, time.time() if text else session.told_at))
        if not reply(text, fault) and news:
            _save(path, session)
        _log(memory, event, session.project, [each for each in behind if each not in early], wait=False)
    if event.name == "SessionStart":
        for file in path.parent.iterdir():
            files.drop_if_old(file)


def _masked(event: HookEvent, memory: Memory) -> HookEvent:
    """The event with its secrets masked. Its words go to the worker through Redis, and so into Redis's files."""
    mask, prompt = Operator(memory).masked, without(event.prompt, MASK, typed=True)
    return msgspec.structs.replace(
        event, prompt=mask(prompt), tool_input=mask(event.tool_input), error=mask(event.error)
    )


def _log(
    memory: Memory, event: HookEvent, project: str, behind: list[Bookmark], *, wait: bool
) -> tuple[str, int | None]:
    """Returns the last fault, and the time to which the user has rewound this session, if they have.

    A transcript that cannot be logged must not cost the agent its briefing.
    """
    fault, back_to = "", None
    for bookmark in behind:
        try:
            if str(bookmark.transcript) == event.transcript_path:
                end, now = event.name == "SessionEnd", branch.checked_out(event.cwd)
                back_to = bookmark.catch_up(memory, project, wait=wait, end=end, branch=now)
            else:
                bookmark.catch_up(memory, project, wait=wait, end=False)
        except Exception as error:
            fault = files.fault(event.name, error)
    return fault, back_to


def _load(path: Path) -> _Session | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Session)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _save(path: Path, session: _Session) -> _Session:
    files.made(path.parent.name)
    files.replace(path, msgspec.json.encode(session))
    return session
