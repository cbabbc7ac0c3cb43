"""However a session is cut into segments, merged and rewritten, it reads back as it was written."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from memfold.engine import codec
from memfold.engine.archive import erasure, segments
from memfold.engine.archive.intake import Arrival, ingest
from memfold.engine.archive.sqlite import FILE, SqliteArchive
from memfold.engine.events import ERASED, Record, Scope, fingerprint
from memfold.engine.settings import Policy

SCOPE = Scope("t", "s")
BATCHES = st.lists(st.tuples(st.integers(1, 200), st.sampled_from([0, 700, 5000]), st.booleans()), max_size=6)


@settings(max_examples=12)
@given(BATCHES)
@example([(1, 0, False), (segments._FULL // 900, 700, False), (1, 0, False)])  # Only its ids make the second one full.
def test_a_session_reads_back_in_order(batches):
    with tempfile.TemporaryDirectory() as folder, closing(SqliteArchive(Path(folder) / FILE)) as archive:
        expected = []
        for count, size, erase in batches:
            ids = [os.urandom(125).hex() for _ in range(count)]
            records = [Record(id, "note", codec.pack(os.urandom(size // 2).hex()), 0, 0, "s") for id in ids]
            ingest(archive, [Arrival(SCOPE, record, b"mark") for record in records], Policy())
            expected += [(record.id, record.payload) for record in records]
            if erase:
                stored = archive.scope(archive.scope_id(SCOPE))
                erasure.erase_events(archive, stored, "s", archive.known_events(stored.id, "s", [fingerprint(ids[0])]))
                expected[-count] = None
        archive.tidy(thoroughly=True)
        found = archive.read(archive.scope_id(SCOPE), "s")
        assert [None if record.kind == ERASED else (record.id, record.payload) for record in found] == expected
        counted = "SELECT (SELECT total(length(data)) FROM segments) - (SELECT total(stored) FROM scopes)"
        assert archive._db.value(counted) == 0
