"""Converting the answers and retention snapshots of an archive of format 1."""

from memfold.engine.archive.interface import Archive


def upgrade(archive: Archive, scope_id: int) -> None:
    pass
