"""A user's projection, written against the release. The stores hold its rows, so its version and schema stay."""

import sqlite3
from contextlib import closing

from memfold import Projection

PATH = "released.spend:Spend"
_HOUR = 3_600_000_000


class Spend(Projection):
    """Totals purchases by vendor, and marks a vendor as settled an hour after its last one."""

    name = "spend"
    version = 1
    schema = """CREATE TABLE spend (
        scope_id INTEGER, vendor TEXT, cents INTEGER, logged INTEGER, settled INTEGER,
        PRIMARY KEY (scope_id, vendor))"""

    def apply(self, fold, event):
        if event.kind == "purchase":
            fold.db.run(
                "INSERT INTO spend VALUES (?, ?, ?, ?, 0) "
                "ON CONFLICT DO UPDATE SET cents = cents + excluded.cents, logged = excluded.logged, settled = 0",
                (fold.scope_id, event.data["vendor"], event.data["cents"], fold.now),
            )
            fold.set_timer(event.data["vendor"], fold.now + _HOUR)
        elif event.kind == "memfold.timer":
            fold.db.run("UPDATE spend SET settled = 1 WHERE scope_id = ? AND vendor = ?", (fold.scope_id, event.data))


def rows(data):
    """The totals and the parked events in a worker's folder."""
    totals, parked = [], []
    for path in data.glob("*shard-*/view-spend.db"):
        with closing(sqlite3.connect(path)) as db:
            totals += map(list, db.execute("SELECT vendor, cents, logged, settled FROM spend"))
            parked += [event for (event,) in db.execute("SELECT event FROM dead_letters")]
    return {"totals": sorted(totals), "parked": sorted(parked)}
