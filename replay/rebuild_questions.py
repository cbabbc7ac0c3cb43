"""The questions by which a client has a shard's worker rebuild its views. `name` is the rebuild's."""

from memfold.engine.question import Question
from memfold.replay.drift.comparison import Report
from memfold.replay.rebuild import Progress


class RebuildStart(Question[bool], frozen=True):
    """False if the shard has nothing to rebuild."""

    topic = "rebuild_start"
    name: str
    new_settings: bool


class RebuildStep(Question[Progress], frozen=True):
    topic = "rebuild_step"
    name: str
    follow: bool


class RebuildCompare(Question[dict[str, int]], frozen=True):
    topic = "rebuild_compare"
    name: str


class RebuildFinish(Question[None], frozen=True):
    topic = "rebuild_finish"
    name: str
    promote: bool


class RebuildOutdated(Question[bool], frozen=True):
    """Whether the rebuild was started under other settings than the worker now has."""

    topic = "rebuild_outdated"
    name: str


class RebuildPause(Question[str | None], frozen=True):
    """Why the rebuild's model work is waiting, if it is."""

    topic = "rebuild_pause"
    name: str


class RebuildReport(Question[list[Report]], frozen=True):
    topic = "rebuild_report"
    name: str
