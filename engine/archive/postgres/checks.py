"""What a role with no privileges can learn of the server, for `memfold doctor`."""

import statistics
import time

from memfold.engine.archive.postgres import schema
from memfold.engine.archive.postgres.database import Database

_FIGURES = {
    "version": "split_part(current_setting('server_version'), ' ', 1)",
    "bytes": schema.SIZE,
    "fsync": "current_setting('fsync')::boolean",
    # Neon runs with fsync off: a commit is made durable by its safekeepers. The two slots named below are its own.
    "safekeepers": "coalesce(current_setting('neon.safekeepers', true), '') != ''",
    "autovacuum": "current_setting('autovacuum')::boolean",
    "connections": "SELECT sum(numbackends) FROM pg_stat_database",
    "most_connections": "current_setting('max_connections')::integer",
    "replicas": "SELECT count(*) FROM pg_stat_replication",
    "synchronous": "current_setting('synchronous_standby_names') != ''"
    " AND current_setting('synchronous_commit') != 'local'",
    "idle_slots": "ARRAY(SELECT slot_name::text FROM pg_replication_slots"
    " WHERE NOT active AND slot_name NOT IN ('wal_proposer_slot', 'wal_retention_slot'))",
}
_PINGS = 11


def figures(database: Database) -> dict[str, object]:
    (row,) = database.rows(f"SELECT {', '.join(f'({sql})' for sql in _FIGURES.values())}")
    trips = []
    with database.link() as link:
        for _ in range(_PINGS):
            started = time.perf_counter()
            link.rows("SELECT 1")
            trips.append((time.perf_counter() - started) * 1000)
    measured = {"name": database.name, "milliseconds": statistics.median(trips)}
    return dict(zip(_FIGURES, row, strict=True)) | measured
