"""A `SessionStore` for the Claude Agent SDK. Entries are kept as originals, and read as an import reads them."""

import asyncio
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from os import urandom
from threading import Lock
from typing import Any

from memfold import Event, InvalidInput, Memory, NotFound, Unavailable
from memfold.client.operator import Operator, buffered, write_missing
from memfold.client.validate import scope_names
from memfold.engine import originals
from memfold.engine.events import ERASED, ORIGINAL, RETAINED, TAKEN, check_name, fingerprint
from memfold.engine.formats.content import CLOSE, OPEN
from memfold.engine.originals import Original
from memfold.engine.redis.log import Draft
from memfold.extras import require
from memfold.projections import questions
from memfold.projections.results import Told
from memfold.replay.transcripts import following
from memfold.replay.transcripts.found import Place, Row, part
from memfold.replay.transcripts.tasks import Membership

require("claude-agent-sdk", "claude_agent_sdk")

from claude_agent_sdk import HookMatcher, SessionKey, SessionStore, SessionStoreEntry  # noqa: E402
from claude_agent_sdk.types import HookEvent, SessionListSubkeysKey, SessionStoreListEntry  # noqa: E402

__all__ = ["MemfoldSessionStore"]

logger = logging.getLogger("memfold")

_LABEL = "claude-session"
"""The id of the original that says which of the SDK's keys a session has."""
_OPEN_SESSIONS = 1024
_NO_TASK = Membership()
_RECALLED = re.compile(rf"{OPEN}(?:(?!{OPEN}).)*?{CLOSE}", re.S)


@dataclass
class _Transcript:
    """What this process knows of a session. Without a `place`, that is read from the store first."""

    lock: Lock = field(default_factory=Lock)
    session: str = ""
    place: Place | None = None
    uuids: set[str] = field(default_factory=set)
    labelled: bool = False


class MemfoldSessionStore(SessionStore):
    """For `ClaudeAgentOptions.session_store`. It keeps one scope: give each person `memory.scoped(their_name)`.

    Set `setting_sources=[]` too, or every person's run loads the account's own hooks and instructions.
    `task` is that of its sessions, which their subagents share.
    """

    def __init__(self, memory: Memory, *, task: str | None = None) -> None:
        if not isinstance(memory, Memory):
            raise InvalidInput(f"MemfoldSessionStore takes a Memory, not {type(memory).__name__}")
        self._memory, self._operator = buffered(memory), Operator(buffered(memory))
        self._task = None if task is None else check_name("a task", task)
        self._transcripts = lru_cache(_OPEN_SESSIONS)(lambda *key: _Transcript())
        self._told = lru_cache(_OPEN_SESSIONS)(lambda session: dict[str, Told]())
        self._resumed = _Transcript()
        """The main transcript that was loaded last. A fork writes its entries again, under a new session's id."""

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        if entries:
            await asyncio.to_thread(self._append, key, [_without_recalled(entry) for entry in entries])

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        entries: list[Any] = await asyncio.to_thread(self._load, key)
        return entries or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        found = await asyncio.to_thread(self._listed, project_key)
        return [{"session_id": key["session_id"], "mtime": mtime} for key, mtime in found if "subpath" not in key]

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        found = await asyncio.to_thread(self._listed, key["project_key"], f"{key['session_id']}/")
        return [each["subpath"] for each, _ in found if "subpath" in each]

    async def delete(self, key: SessionKey) -> None:
        """It erases, as `memory.forget(session=...)` does."""
        below = [] if key.get("subpath") else await self.list_subkeys(key)
        for subpath in below:
            await asyncio.to_thread(self._erase, {**key, "subpath": subpath})
        await asyncio.to_thread(self._erase, key)

    def hooks(self, *, also: Iterable[str] = (), recall: bool = True) -> dict[HookEvent, list[HookMatcher]]:
        """For `ClaudeAgentOptions.hooks`: the briefing at a session's first prompt, then changes and recall at each."""
        scopes = list(dict.fromkeys([*scope_names(also), self._memory.scope]))

        async def before_prompt(event: Any, *_: object) -> Any:
            text = await asyncio.to_thread(self._tell, scopes, event["session_id"], event["prompt"] if recall else "")
            output = {"hookEventName": "UserPromptSubmit", "additionalContext": text}
            return {"hookSpecificOutput": output} if text else {}

        async def before_compacting(event: Any, *_: object) -> Any:
            self._told(event["session_id"]).clear()
            return {}

        return {
            "UserPromptSubmit": [HookMatcher(hooks=[before_prompt])],
            "PreCompact": [HookMatcher(hooks=[before_compacting])],
        }

    def _tell(self, scopes: list[str], session: str, prompt: str) -> str:
        told, texts = self._told(session), []
        for scope in scopes:
            task = self._task if scope == self._memory.scope else None
            question = questions.Tell(session, told.get(scope, Told()), "prompt", prompt, task)
            try:
                operator = Operator(self._memory.scoped(scope))
                text, told[scope] = operator.ask(question, patient=False)
            except Unavailable:
                logger.warning("the worker did not answer, so a prompt of session %r goes without %r", session, scope)
                continue
            if text:
                texts.append(text if scope == self._memory.scope else f"Shared from the scope {scope!r}:\n{text}")
        return "\n".join(texts)

    def _transcript(self, key: SessionKey) -> _Transcript:
        return self._transcripts(*_parts(key))

    def _label(self, session: str) -> Any:
        try:
            return originals.read(self._memory.session(session).event(_LABEL).data).data["key"]
        except NotFound:
            return None

    def _find(self, key: SessionKey) -> tuple[str, bool]:
        """The key's session, and whether it exists. It is named as an import names it, unless another key has that."""
        name, parts = _name(key), _parts(key)
        spare = f"{name[:230]}~{fingerprint(*parts).hex()}"
        if (label := self._label(name)) and _parts(label) == parts:
            return name, True
        return (spare, True) if self._label(spare) else (spare if label else name, False)

    def _listed(self, project: str, prefix: str = "") -> list[tuple[SessionKey, int]]:
        sessions = [each for each in self._memory.sessions() if each.id.startswith(prefix)]
        labelled = [(self._label(each.id), int(each.last_at.timestamp() * 1000)) for each in sessions]
        return [(key, mtime) for key, mtime in labelled if key and key["project_key"] == project]

    def _erase(self, key: SessionKey) -> None:
        with (transcript := self._transcript(key)).lock:
            session, exists = self._find(key)
            if exists:
                self._memory.forget(session=session)
            transcript.place = None

    def _load(self, key: SessionKey) -> list[Row]:
        with (transcript := self._transcript(key)).lock:
            entries = self._read(key, transcript)
        if not key.get("subpath"):
            self._resumed = transcript
            self._told(key["session_id"]).clear()  # What it was told is not among the entries.
        return entries

    def _read(self, key: SessionKey, transcript: _Transcript) -> list[Row]:
        transcript.session, transcript.labelled = self._find(key)
        entries = list(_entries(self._operator.read(transcript.session)))
        transcript.place = following.read_entries(entries, Place(key["session_id"])).place
        transcript.uuids = {entry["uuid"] for entry in entries if "uuid" in entry}
        return entries

    def _append(self, key: SessionKey, entries: list[Row]) -> None:
        with (transcript := self._transcript(key)).lock:
            try:
                if transcript.place is None:
                    self._read(key, transcript)
            except Unavailable:
                if transcript.session:
                    raise
                # The SDK loads a session before it goes on with it, so one that was never read is new.
                transcript.session, transcript.place = _name(key), Place(key["session_id"])
            place, transcript.place = transcript.place, None  # After a failure, only the store knows what landed.
            assert place is not None
            entries = list(_unseen(entries, transcript.uuids))
            news = following.read_entries(entries, place)
            if news.undone:
                self._rewind(transcript.session, set(news.undone))
            said = defaultdict(list)
            for found in news.found:
                said[found.count - place.count - 1].append(found.draft)
            drafts = [] if transcript.labelled else [Original({"key": key, "new": urandom(4).hex()}, []).draft(_LABEL)]
            parents = set()
            for index, entry in enumerate(entries):
                of = [str(draft.id) for draft in said[index]]
                if source := self._copied_from(entry, transcript):
                    parents.add(source[0])
                    of = of and [*of, source[1]]
                else:
                    drafts += said[index]
                id = f"entry-{entry['uuid']}" if "uuid" in entry else f"note-{urandom(8).hex()}"
                drafts.append(Original({"entry": entry}, of or None).draft(id))
            for parent in parents:
                self._write(parent, [Original({}, [], transcript.session).draft(f"fork-{transcript.session}"[:256])])
            member = Membership(parent=key["session_id"]) if key.get("subpath") else Membership(self._task)
            self._write(transcript.session, drafts, member)
            transcript.place, transcript.labelled = news.place, True

    def _copied_from(self, entry: Row, transcript: _Transcript) -> tuple[str, str] | None:
        """The session and id under which a fork's entry was learnt already."""
        if (origin := part(entry, "forkedFrom")).get("sessionId") and self._label(str(origin["sessionId"])):
            return str(origin["sessionId"]), str(origin.get("messageUuid"))
        resumed = self._resumed
        if resumed.session != transcript.session and entry.get("uuid") in resumed.uuids:
            return resumed.session, entry["uuid"]
        return None

    def _rewind(self, id: str, prompts: set[str]) -> None:
        events = (session := self._memory.session(id)).events()
        first = next((index for index, event in enumerate(events) if event.id in prompts), len(events))
        session.rewind(len(events) - first)

    def _write(self, session: str, drafts: list[Draft], member: Membership = _NO_TASK) -> None:
        """Less what the store has or has erased. Beside an erased message, nothing is kept that may repeat it."""
        judged = list(zip(drafts, self._operator.judge(session, drafts), strict=True))
        erased = {draft.id for draft, verdict in judged if verdict == "erased"}

        def repeats(draft: Draft) -> bool:
            return draft.kind == ORIGINAL and (draft.data["of"] is None or not erased.isdisjoint(draft.data["of"]))

        new = [draft for draft, verdict in judged if verdict in TAKEN and not (erased and repeats(draft))]
        if new:  # An erased session stays empty.
            write_missing(self._memory.session(session, task=member.task, parent=member.parent), new)


def _parts(key: SessionKey) -> tuple[str, str, str]:
    return key["project_key"], key["session_id"], key.get("subpath") or ""


def _name(key: SessionKey) -> str:
    _, id, subpath = _parts(key)
    return f"{id}/{subpath.rpartition('/')[2].removeprefix('agent-')}" if subpath else id


def _without_recalled(value: Any) -> Any:
    """A copy of what memfold showed the agent would outlive the erasure of its source, and any change to it."""
    if isinstance(value, dict):
        return {key: _without_recalled(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_recalled(each) for each in value]
    return _RECALLED.sub(f"{OPEN}(not kept){CLOSE}", value) if isinstance(value, str) and OPEN in value else value


def _unseen(entries: list[Row], uuids: set[str]) -> Iterator[Row]:
    for entry in entries:
        if "uuid" not in entry:
            yield entry
        elif entry["uuid"] not in uuids:
            uuids.add(entry["uuid"])
            yield entry


def _entries(events: list[Event]) -> Iterator[Row]:
    """Claude Code resumes by following each entry's parent, so one whose parent was erased gets the entry before."""
    uuids: dict[str | None, None] = {None: None}
    gap = False
    for event in events:
        gap |= event.kind in (ERASED, RETAINED)
        if event.kind == ORIGINAL and (entry := originals.read(event.data).data.get("entry")):
            if gap and entry.get("parentUuid") not in uuids:
                entry["parentUuid"] = next(reversed(uuids))
            if "uuid" in entry:
                uuids[entry["uuid"]] = None
            yield entry
