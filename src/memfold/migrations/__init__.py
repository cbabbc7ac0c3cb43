"""Bringing what an earlier release stored into today's formats. A worker does so before it opens any view.

Add a step at the end of `_STEPS`, and never move one: an archive counts those that it has had. A step that is cut short
runs again, so it must leave alone what it has already converted. If it changes what a fold reads, raise the
versions of the views too.
"""

from memfold.engine.archive.interface import Archive
from memfold.engine.errors import StoreError
from memfold.engine.settings import Policy
from memfold.migrations import forgetting, format_1, lifetimes, model_lines, rejections
from memfold.migrations.redis_keys import migrate as migrate_redis
from memfold.migrations.sqlite_tables import migrate as migrate_tables

__all__ = ["migrate_archive", "migrate_redis", "migrate_tables"]

_STEPS = (format_1.migrate, forgetting.migrate, lifetimes.migrate, rejections.migrate, model_lines.migrate)


def migrate_archive(archive: Archive, policy: Policy) -> None:
    """`policy` is the worker's own."""
    done = archive.note("migrations", 0)
    if done > len(_STEPS):
        raise StoreError("a later release has migrated this archive; upgrade memfold to open it")
    if done < len(_STEPS) and not archive.head:
        return archive.set_note("migrations", len(_STEPS))
    for number, step in enumerate(_STEPS[done:], done + 1):
        step(archive, policy)
        with archive.writing():
            archive.set_note("migrations", number)
            archive.set_note("republish", True)  # The digests in Redis were made before this.
