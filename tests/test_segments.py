"""However a session is cut into segments, merged and rewritten, it reads back as it was written."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from memfold.engine import codec
from memfold.engine.archive import erasure, segments
from memfold.engine.events import ERASED, Record, Scope
from memfold.engine.fold.shard import Arrival, Shard
from memfold.engine.settings import Policy
from memfold.projections import built_in

SCOPE = Scope("t", "s")
BATCHES = st.lists(st.tuples(st.integers(1, 200), st.sampled_from([0, 700, 5000]), st.booleans()), max_size=6)


@settings(max_examples=12)
@given(BATCHES)
@example([(1, 0, False), (segments._FULL // 900, 700, False), (1, 0, False)])  # Only its ids make the second one full.
def test_a_session_reads_back_in_order(batches):
    with tempfile.TemporaryDirectory() as folder, closing(Shard(Path(folder), built_in.layout(), Policy())) as shard:
        expected = []
        for count, size, erase in batches:
            ids = [os.urandom(125).hex() for _ in range(count)]
            records = [Record(id, "note", codec.pack(os.urandom(size // 2).hex()), 0, 0, "s") for id in ids]
            shard.ingest([Arrival(SCOPE, record, b"mark") for record in records], fold=False)
            expected += [(record.id, record.payload) for record in records]
            if erase:
                erasure.erase(shard, SCOPE, "s", ids[:1])
                expected[-count] = None
        shard.tidy(least_loose=1)
        found = shard.archive.read(shard.archive.scope_id(SCOPE), "s")
        assert [None if record.kind == ERASED else (record.id, record.payload) for record in found] == expected
        counted = "SELECT (SELECT total(length(data)) FROM segments) - (SELECT total(stored) FROM scopes)"
        assert shard.archive.db.value(counted) == 0
