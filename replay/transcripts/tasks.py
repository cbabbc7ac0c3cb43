"""The task of a coding agent's session is its git branch. Hooks and imports both log it by what is here."""

from collections.abc import Sequence

from msgspec import Struct

from memfold.engine.events import TASK, fingerprint
from memfold.engine.redis.log import Draft
from memfold.replay.transcripts.found import TranscriptEvent

_LONGEST_NAME = 200


class Membership(Struct, frozen=True):
    """What `memory.session(id, task=, parent=)` logs."""

    task: str | None = None
    parent: str | None = None

    def before(self, first: Draft) -> Draft:
        """The event that says so, to be logged just before that one."""
        id = f"task-{fingerprint(ascii((first.id, self.task, self.parent))).hex()}"
        return Draft(TASK, {"task": self.task, "parent": self.parent}, id, first.time)


def of_branch(branch: str) -> str | None:
    """Claude Code writes "HEAD" where no branch is checked out."""
    return None if branch in ("", "HEAD") else branch[:_LONGEST_NAME]


def memberships(found: Sequence[TranscriptEvent], branch_now: str = "") -> list[Membership | None]:
    """Of each event of one session. A turn belongs to the branch on which it ends, since the agent may have made it.

    Codex notes the branch only when a thread begins, so `branch_now` is believed first.
    """
    result: list[Membership | None] = []
    task = None
    for each in reversed(found):
        noted = (each.draft.meta or {}).get("branch", "") if each.client else ""
        task = task or of_branch(branch_now if branch_now and each.client == "codex" else noted)
        if each.parent is not None:
            result.append(Membership(parent=each.parent) if each.parent else None)
        else:
            result.append(Membership(task) if task else None)
        if each.prompt:
            task = None
    return result[::-1]
