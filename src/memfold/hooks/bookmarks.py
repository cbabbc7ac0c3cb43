"""How far each transcript has been logged. A bookmark moves only after the store has the events before it."""

from pathlib import Path

import msgspec
from msgspec import Struct

from memfold.client.memory import Memory
from memfold.client.operator import Operator
from memfold.embedded.locks import Lock
from memfold.engine.events import fingerprint
from memfold.hooks import exclusions, files, missed, off_record
from memfold.projections import questions
from memfold.replay.transcripts import following
from memfold.replay.transcripts.found import Place, TranscriptEvent
from memfold.replay.transcripts.importer import Importer
from memfold.replay.transcripts.tasks import Membership

_STEP = 500_000
"""The bytes that are read between two moves of a bookmark."""


class _Saved(Struct):
    transcript: str
    place: Place | None = None
    open: bool = False
    """Whether its session has had events since it last ended."""
    memberships: dict[str, Membership] = {}
    """What has been logged of its sessions' tasks since then."""


class Bookmark(Struct, frozen=True):
    """To lose one costs only time, since an event that is logged twice counts once."""

    path: Path
    transcript: Path

    def unread(self) -> int:
        return 0 if off_record.is_marked(self.transcript) else following.unread(self.transcript, self._saved().place)

    def skip(self) -> None:
        """Move to the transcript's end, and log nothing."""
        with Lock(self.path.with_suffix(".lock")) as lock:
            lock.take()
            saved, more = self._saved(), self.unread() > 0
            while more:
                news = following.read_new(self.transcript, saved.place, _STEP)
                saved, more = self._save(news.place, open=saved.open), news.more

    def catch_up(self, memory: Memory, project: str, *, wait: bool, end: bool, branch: str = "") -> int | None:
        """Without `wait`, it leaves the work to a hook that is already at it. `end` has the session summarised now.

        `branch` is the one checked out. If the user has rewound, it returns the time that the session went back to.
        """
        back_to = None
        with Lock(self.path.with_suffix(".lock")) as lock:
            if wait:
                lock.take()
            elif not lock.try_to_take():
                return None
            saved, more = self._saved(), self.unread() > 0
            while more:
                news, importer = following.read_new(self.transcript, saved.place, _STEP), Importer(Operator(memory))
                if news.rewound:
                    back_to = _take_back(memory, news.rewound)
                else:
                    importer.memberships |= saved.memberships
                found = _not_excluded(_on_record(news.found, self.transcript), project)
                importer.add(self.transcript, found, "" if news.more else branch)
                unreadable = [f"{self.transcript}:{each.line}: {each.cause}" for each in news.problems]
                if problems := unreadable + importer.report.problems:
                    files.log(f"left out {len(problems):,} lines, such as {problems[0]}")
                more = self.unread() > 0 and news.place != saved.place
                saved = self._save(news.place, open=saved.open or importer.report.added > 0, of=importer.memberships)
                if news.more:  # Other hooks' questions wait for the views, so those must not fall far behind.
                    Operator(memory).ask(questions.Sync(model_work=False))
            if end and saved.open and saved.place and saved.place.session:
                if (session := memory.session(saved.place.session)).events(last=1):  # Else it has been erased.
                    session.end()
                self._save(saved.place, open=False)
        return back_to

    def _saved(self) -> _Saved:
        return _load(self.path) or _Saved(str(self.transcript))

    def _save(self, place: Place, *, open: bool, of: dict[str, Membership] | None = None) -> _Saved:
        files.replace(self.path, msgspec.json.encode(saved := _Saved(str(self.transcript), place, open, of or {})))
        return saved


def _load(path: Path) -> _Saved | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Saved)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _on_record(found: list[TranscriptEvent], transcript: Path) -> list[TranscriptEvent]:
    """Less what a fork has copied from a run that was off the record."""
    if not found or found[0].client != "claude_code":
        return found
    copied = off_record.copied_rows(transcript, min(each.draft.time or 0 for each in found) / 1e6)
    return [each for each in found if str(each.draft.id).removesuffix("-reason") not in copied]


def _not_excluded(found: list[TranscriptEvent], project: str) -> list[TranscriptEvent]:
    """`project` stands in where a transcript does not say in which folder it began."""
    until = {folder: exclusions.until(folder or project) for folder in {each.folder for each in found}}
    return [each for each in found if not exclusions.covers(until[each.folder], each.draft.time)]


def _take_back(memory: Memory, rewound: list[TranscriptEvent]) -> int:
    """What the user has rewound is the end of its session. Returns the time of the last event that stays, or 0."""
    gone, back_to = {(each.session, each.draft.id) for each in rewound}, 0
    for session in map(memory.session, {each.session for each in rewound}):
        while (last := session.events(last=1)) and (session.id, last[0].id) in gone:
            session.pop()
        back_to = last[0].time if last else 0
    return back_to


def mark(transcript: Path, scope: str) -> Bookmark:
    path = files.made(f"transcripts/{scope}") / f"{fingerprint(str(transcript)).hex()}.json"
    if not path.exists():
        files.replace(path, msgspec.json.encode(_Saved(str(transcript))))
    return Bookmark(path, transcript)


def migrate() -> None:
    """Take queued prompts' words out of bookmarks with no `tail`. Their transcripts are read again anyway."""
    for path in files.folder().glob("transcripts/*/*.json"):
        if (saved := _load(path)) and saved.place and not saved.place.tail and saved.place.kept:
            with Lock(path.with_suffix(".lock")) as lock:
                if lock.try_to_take() and saved == _load(path):  # Else a hook is replacing it.
                    saved.place.kept = {}
                    files.replace(path, msgspec.json.encode(saved))


def behind(scope: str) -> list[Bookmark]:
    """Those of the project's transcripts that have unlogged lines. Old bookmarks with none are dropped."""
    for transcript, its_scope in missed.noted():
        mark(transcript, its_scope)
    found = []
    for path in files.made(f"transcripts/{scope}").glob("*.json"):
        if (saved := _load(path)) and (bookmark := Bookmark(path, Path(saved.transcript))).unread():
            found.append(bookmark)
        elif files.drop_if_old(path):
            path.with_suffix(".lock").unlink(missing_ok=True)
    return found
