"""Bringing files into a store, so that a second run adds only what is new."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, groupby, islice
from pathlib import Path
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.archive.erasure import TranscriptRow
from memfold.engine.errors import BacklogFull, Conflict, InvalidInput, Unavailable
from memfold.engine.events import END, SCOPE_SESSION, TAKEN, check_name, fingerprint
from memfold.engine.metadata import SCRIPTED
from memfold.engine.redis.log import Draft, Receipt
from memfold.engine.secrets import without_private
from memfold.replay.transcripts import reading, tasks
from memfold.replay.transcripts.found import Problem, TranscriptEvent
from memfold.replay.transcripts.rows import open_text

_BATCH_EVENTS, _BATCH_BYTES = 500, 2_000_000
_LONGEST_STALL = 300
_MOST_NAMESAKES = 1000
_MOST_FORKS = 20
"""The first release logged each Codex fork as a namesake of its parent. This many are looked at."""


class Target(Protocol):
    def judge(self, session: str, drafts: list[Draft]) -> list[str]:
        """The archive's `Verdict` on each draft."""

    def erased_rows(self, session: str, rows: list[TranscriptRow], by_hook: bool) -> list[bool]: ...

    def write(self, session: str, drafts: list[Draft]) -> list[Receipt]: ...


class Imported(Struct):
    files: int = 0
    sessions: int = 0
    added: int = 0
    known: int = 0
    erased: int = 0
    problems: list[str] = []
    notes: list[str] = []
    scopes: dict[str, str] = {}
    """With a scope for each project or user, the folder or the user of each."""


def files_in(paths: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Each file, with the name for a session that it does not name itself."""
    for path in paths:
        found = [file for file in path.rglob("*") if file.suffix.lower() in reading.SUFFIXES and not file.is_dir()]
        for file in sorted(file for file in found if not _is_sidecar(file)) if path.is_dir() else [path]:
            yield file, file.stem


def _is_sidecar(file: Path) -> bool:
    """What macOS and Claude Code keep beside transcripts."""
    notes = file.name.startswith("._") or file.name.endswith(".meta.json") or file.name == "sessions-index.json"
    return notes or file.parent.name == "tool-results"


def _namesake(name: str, number: int) -> str:
    return name if number == 1 else f"{name[:240]}~{number}"


def _to_log(found: TranscriptEvent) -> Draft:
    """Private text in a coding agent's transcript is never logged."""
    return replace(found.draft, data=without_private(found.draft.data)) if found.client else found.draft


def _unlabelled(draft: Draft) -> Draft:
    """As the second release logged a transcript's row: with its private text, and not marked as a script's."""
    return replace(draft, meta={key: value for key, value in (draft.meta or {}).items() if key != SCRIPTED} or None)


def _still_erased(drafts: list[Draft], verdicts: list[str]) -> set[int]:
    """The indexes of the erased `drafts` that stay out of a log which differs from the stored session of its name.

    The log may be an edited copy. One that shares only its system prompt with a wholly erased session is another log.
    """
    erased = {index for index, verdict in enumerate(verdicts) if verdict == "erased"}
    gone = {"duplicate", "conflict"}.isdisjoint(verdicts)
    return set() if gone and all(drafts[i].data.get("role") in ("system", "developer") for i in erased) else erased


class Importer:
    """`progress` is told of each number of bytes read.

    `route` gives the target of a session that was started in a folder, or None to leave that session out.
    `of_owner` gives the target of what a file says is one user's.
    """

    def __init__(
        self,
        target: Target,
        progress: Callable[[int], None] = lambda _: None,
        route: Callable[[str], Target | None] | None = None,
        of_owner: Callable[[str], Target] | None = None,
    ) -> None:
        self._target, self._progress = target, progress
        self._route, self._of_owner = route or (lambda _: target), of_owner
        self.folders: set[str] = set()
        """Where the sessions were started. "" stands for those that do not say."""
        self.report = Imported()
        self.memberships: dict[str, tasks.Membership] = {}
        """The task or parent that was last logged for each session."""
        self._sessions: set[str] = set()

    def _open(self, path: Path, *, by_hook: bool = False, branch_now: str = "") -> None:
        self._path, self._by_hook, self._branch_now = path, by_hook, branch_now
        self._namesake: dict[str, int] = {}
        self._ends: dict[str, tuple[Target, Draft]] = {}
        self._undated = False
        self._owners: set[str] = set()

    def add(self, path: Path, found: list[TranscriptEvent], branch_now: str = "") -> None:
        """Log what `following` found in a transcript, less what the store has or has erased. Its session stays open."""
        self._open(path, by_hook=True, branch_now=branch_now)
        for _, run in groupby(found, lambda each: each.session):
            while batch := list(islice(run, _BATCH_EVENTS)):
                self._flush(batch)

    def file(self, path: Path, name: str) -> None:
        self._open(path)
        batch: list[TranscriptEvent] = []
        try:
            with open_text(path) as file:
                offset, item = 0, None
                for item in reading.read(file, name[-200:], str(path)):
                    if isinstance(item, Problem):
                        self._problem(item.line, item.cause)
                        continue
                    reached = os.lseek(file.fileno(), 0, os.SEEK_CUR) if file.seekable() else 0
                    again = batch and item.numbered and item.draft.id == batch[0].draft.id
                    if batch and (
                        again
                        or item.session != batch[0].session
                        or (self._of_owner and item.owner != batch[0].owner)
                        or len(batch) >= _BATCH_EVENTS
                        or reached - offset > _BATCH_BYTES
                    ):
                        self._flush(batch)
                        self._progress(reached - offset)
                        batch, offset = [], reached
                        if again:  # Another run of the same name.
                            self._namesake.pop(item.session, None)
                    batch.append(item)
                if item is None:
                    self.report.notes.append(f"{path}: it holds no messages")
                self._flush(batch)
                self._progress(max(path.stat().st_size - offset, 0))
        except OSError as error:
            self._problem(0, error.strerror or str(error))
        for session, (target, end) in self._ends.items():  # So that it is summarised now. It can still grow.
            self._target = target
            self._write(session, [end])
        if self._undated:
            self.report.notes.append(f"{path}: it has messages with no time, so they are dated today")
        if len(self._owners) > 1 and not self._of_owner:
            self.report.notes.append(
                f"{path}: the memories of {len(self._owners)} users now share one scope; --by-user gives each their own"
            )
        self.report.files += 1

    def _problem(self, line: int, cause: str) -> None:
        self.report.problems.append(f"{self._path}{f':{line}' if line else ''}: {cause}")

    def _flush(self, batch: list[TranscriptEvent]) -> None:
        if not batch or (target := self._route(batch[-1].folder)) is None:
            return
        self.folders.add(batch[-1].folder)
        try:
            if self._of_owner:
                if not batch[0].owner:  # Any other scope might be one that every user reads.
                    raise InvalidInput("it has no user_id, so it is left out; import it apart, with a --scope")
                target = self._of_owner(batch[0].owner)
            self._target = target
            session, verdicts = self._place(batch)
            for index in self._erased_rows(session, batch, verdicts):
                verdicts[index] = "erased"
            new = [found for found, verdict in zip(batch, verdicts, strict=True) if verdict in TAKEN]
            receipts = self._write_in_tasks(session, new)
        except (InvalidInput, Conflict) as error:
            if len(batch) == 1:
                self._problem(batch[0].line, str(error))
            else:  # Find the event at fault, and keep the others.
                self._flush(batch[: len(batch) // 2])
                self._flush(batch[len(batch) // 2 :])
            return
        last_known = max((index for index, verdict in enumerate(verdicts) if verdict == "duplicate"), default=0)
        for index, (found, verdict) in enumerate(zip(batch, verdicts, strict=True)):
            if verdict in TAKEN and found.numbered and index < last_known:
                self.report.notes.append(
                    f"{self._path}:{found.line}: it is logged after later messages, which came first"
                )
            elif verdict == "conflict":
                cause = f"session {session!r} already has other content under the id {found.draft.id!r}"
                if found.numbered or found.exported:
                    self._problem(found.line, cause)
                else:  # A client that resumes a session writes its rows again, with today's branch.
                    self.report.notes.append(f"{self._path}:{found.line}: {cause}, which stays")
        added = [f for f, receipt in zip(new, receipts, strict=True) if not receipt.duplicate]
        counted = sum(found.draft.kind != END for found in added)
        self.report.added += counted
        self._undated |= "duplicate" not in verdicts and any(found.draft.time is None for found in added)
        self._owners.update(found.owner for found in added if found.owner)
        by_verdict = Counter(verdict for f, verdict in zip(batch, verdicts, strict=True) if f.draft.kind != END)
        self.report.erased += by_verdict["erased"]
        self.report.known += by_verdict.total() - by_verdict["erased"] - by_verdict["conflict"] - counted
        self._sessions |= {session} - {SCOPE_SESSION}
        self.report.sessions = len(self._sessions)
        if added and not added[-1].exported:
            last = added[-1].draft
            self._ends[session] = target, Draft(END, None, f"end-{fingerprint(last.id or '').hex()}", last.time)

    def _place(self, batch: list[TranscriptEvent]) -> tuple[str, list[str]]:
        """Logs that name their messages by number may share a name. The second to arrive gets a suffix."""
        name, drafts = batch[0].session, [found.draft for found in batch]
        if name != SCOPE_SESSION or not batch[0].exported:
            check_name("a session", name)
        if not batch[0].numbered:
            return name, self._judge(name, batch)
        placed, erased = self._namesake.get(name), set[int]()
        for number in range(1, (placed or _MOST_NAMESAKES) + 1):
            session = _namesake(name, number)
            verdicts = self._judge(session, batch)
            if not placed and {"conflict", "reused"}.isdisjoint(verdicts):
                break
            erased |= _still_erased(drafts, verdicts)
        verdicts = ["erased" if index in erased and v in TAKEN else v for index, v in enumerate(verdicts)]
        if not placed and session != name and "new" in verdicts:
            self.report.notes.append(f"{self._path}: another log was named {name!r}, so this is session {session!r}")
        self._namesake[name] = number
        return session, verdicts

    def _judge(self, session: str, batch: list[TranscriptEvent]) -> list[str]:
        """A row that the store has, or has erased, in the form that an earlier release gave it is not new."""
        verdicts = self._target.judge(session, list(map(_to_log, batch)))
        doubts: dict[str, dict[int, Draft]] = defaultdict(dict)
        unlabelled: dict[int, Draft] = {}
        for index, (found, verdict) in enumerate(zip(batch, verdicts, strict=True)):
            if found.client and verdict in ("conflict", "reused"):
                unlabelled[index] = _unlabelled(found.draft)
            if found.earlier and verdict in ("conflict", "reused"):
                doubts[session][index] = found.earlier.draft
            elif found.earlier and found.earlier.session and verdict == "new":
                for number in range(1, _MOST_FORKS + 1):
                    doubts[_namesake(found.earlier.session, number)][index] = found.earlier.draft
        for name, drafts in [*doubts.items(), *([(session, unlabelled)] if unlabelled else ())]:
            for index, verdict in zip(drafts, self._target.judge(name, list(drafts.values())), strict=True):
                if verdict in ("duplicate", "erased"):
                    verdicts[index] = verdict
        if {verdict for found, verdict in zip(batch, verdicts, strict=True) if found.earlier} == {"erased"}:
            return ["erased"] * len(batch)  # With the session go the messages that the first release overlooked.
        return verdicts

    def _erased_rows(self, session: str, batch: list[TranscriptEvent], verdicts: list[str]) -> list[int]:
        """The places of a coding agent's rows that an erasure covers. Only Claude Code's forks keep their rows' ids."""
        rows = {
            index: TranscriptRow(str(found.draft.id), found.draft.time, unique=found.client == "claude_code")
            for index, (found, verdict) in enumerate(zip(batch, verdicts, strict=True))
            if found.client and verdict in (*TAKEN, "erased")
        }
        try:
            erased = self._target.erased_rows(session, list(rows.values()), self._by_hook) if rows else []
        except Unavailable:
            if self._by_hook:  # The next hook tries again. An import needs no worker.
                raise
            return []
        return list(compress(rows, erased))

    def _write_in_tasks(self, session: str, new: list[TranscriptEvent]) -> list[Receipt]:
        """Log these events, and before each the session's task if that has changed. Returns the events' receipts."""
        drafts, own, last = list[Draft](), list[int](), self.memberships.get(session)
        for found, membership in zip(new, tasks.memberships(new, self._branch_now), strict=True):
            if membership and membership != last:
                drafts.append((last := membership).before(found.draft))
            own.append(len(drafts))
            drafts.append(_to_log(found))
        receipts = self._write(session, drafts)
        if last:
            self.memberships[session] = last
        return [receipts[index] for index in own]

    def _write(self, session: str, drafts: list[Draft]) -> list[Receipt]:
        deadline = time.monotonic() + _LONGEST_STALL
        while True:
            try:
                return self._target.write(session, drafts)
            except BacklogFull:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
