"""Converting the answers and retention snapshots of an archive of format 1.

That format keyed an answer by a hash of its whole input, which cannot be made again, and did not say what it was about.
So each is placed by the events that it cites. One that cannot be placed is deleted, and the model is asked again.
"""

from memfold.engine.archive.interface import Archive
from memfold.engine.settings import Policy
from memfold.migrations.format_1 import answers, cutting, periods, retained, snapshot
from memfold.migrations.sqlite_tables import UPGRADING


def migrate(archive: Archive, _: Policy) -> None:
    if archive.note(UPGRADING):
        with archive.writing():
            for stored in archive.scopes():
                _convert(archive, stored.id)
            archive.set_note(UPGRADING, None)


def _convert(archive: Archive, scope_id: int) -> None:
    old_keys, old = archive.keys("answers", scope_id), answers.load(archive, scope_id)
    horizon = snapshot.take_out(archive, scope_id)
    retained.convert(archive, scope_id, horizon, old)
    archive.delete("answers", scope_id, old_keys)
    if cutting.used_a_model(archive, scope_id):
        history = cutting.walk(archive, scope_id)
        usable = answers.without_retracted(old, history)
        answers.carry_over(archive, scope_id, history, usable)
        periods.carry_over(archive, scope_id, history, usable, horizon)
