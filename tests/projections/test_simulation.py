"""A seeded simulation of the real fold: whatever happens on the way, the rows are those of one calm pass."""

import random

import msgspec
import pytest
from support import conversation
from support.sweeps import quick_first

from memfold import Projection
from memfold.engine import codec, times
from memfold.engine.archive.intake import Arrival
from memfold.engine.archive.sqlite import SqliteArchive
from memfold.engine.events import END, MESSAGE, SCOPE_SESSION, Record, Scope, digest
from memfold.engine.fold.comparison import differences
from memfold.engine.fold.shard import Shard
from memfold.engine.settings import Policy
from memfold.engine.sqlite import database
from memfold.projections import built_in
from memfold.projections.reading.statement import REMEMBER

POLICY = Policy.of({"chunk_tokens": 300, "stream_events": 10})
START = times.micros("2026-01-05T22:00")


class Crash(BaseException):
    pass


class Tally(Projection):
    """Counts, so an event that is folded twice shows. It is also where the process dies in mid-transaction."""

    name = "tally"
    schema = "CREATE TABLE tally (scope_id INTEGER, kind TEXT, count INTEGER, UNIQUE (scope_id, kind))"

    def __init__(self, dies=bool):
        self._dies = dies

    def apply(self, fold, event):
        sql = "INSERT INTO tally VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET count = count + 1"
        if event.id:  # How often the others emit depends on where batches end.
            fold.db.run(sql, (fold.scope_id, event.kind))
        if self._dies():
            raise Crash


def open_shard(folder, dies=bool):
    layout = {name: [*projections, Tally(dies)] for name, projections in built_in.layout().items()}
    folder.mkdir(exist_ok=True)
    archive = SqliteArchive(folder / "archive.db", durable=False)
    return Shard(folder, archive, layout | {"view-tally": [Tally(dies)]}, POLICY)


def history(rng):
    """Events in feed order, over several days. A number among them is a time at which timers fire."""
    talks = {(Scope("t", f"scope-{n % 2}"), f"s{n}"): iter(conversation(99, n, 20)) for n in range(4)}
    now, steps = START, []
    for number in range(120):
        (scope, session), luck = rng.choice(list(talks)), rng.random()
        now += rng.choices((times.SECOND, times.HOUR, 9 * times.DAY), (90, 8, 2))[0]
        kind, data = (END, None) if luck < 0.03 else (MESSAGE, next(talks[scope, session]))
        if luck > 0.92:
            data = {"text": f"The port is {rng.randrange(3)}", "kind": "fact", "key": "port", "importance": 0.7}
            kind, session = REMEMBER, SCOPE_SESSION
        record = Record(f"e{number}", kind, codec.pack(data), now, now, session)
        steps += [Arrival(scope, record, digest(kind, data)), *[now] * (rng.random() < 0.05)]
    return steps


def anew(arrivals):
    return [msgspec.structs.replace(each, record=msgspec.structs.replace(each.record)) for each in arrivals]


def fire(shard, now):
    shard.catch_up()
    while shard.next_timer() <= now:
        shard.tick(now)
        shard.catch_up()


def calm(folder, steps):
    shard = open_shard(folder)
    for step in steps:
        fire(shard, step) if isinstance(step, int) else shard.ingest(anew([step]))
    shard.catch_up()
    return shard


def stormy(folder, steps, rng):
    """Two workers in one folder take turns at random, so each is stale when its turn comes."""
    workers = [open_shard(folder, dies := lambda: rng.random() < 0.004) for _ in range(2)]
    done = crashes = 0
    while done < len(steps):
        shard = workers[turn := int(rng.random() < 0.3)]
        try:
            shard.ingest([])  # As a batch does, it learns what another worker has archived.
            if isinstance(steps[done], int):
                fire(shard, steps[done])
                done += 1
                continue
            stop = min(done + rng.choice((1, 2, 5, 30)), len(steps))
            stop = next((at for at in range(done, stop) if isinstance(steps[at], int)), stop)
            repeats = [step for step in steps[max(done - rng.choice((0, 0, 8)), 0) : done] if not isinstance(step, int)]
            shard.ingest(anew(repeats + steps[done:stop]))
            if rng.random() < 0.7:
                shard.catch_up()
            for _ in range(rng.randrange(3)):
                rng.choice([*rng.choice(workers).views()]).advance(limit=rng.randint(1, 20))
            if rng.random() < 0.1:
                shard.tidy(thoroughly=True)
            if rng.random() < 0.1:
                raise Crash  # Before the acknowledgement, so the batch comes again.
            done = stop
        except Crash:
            crashes += 1
            if rng.random() < 0.2:
                for each in workers:
                    each.close()
                database.remove(shard.main.path)
                workers = [open_shard(folder, dies) for _ in range(2)]
            else:
                shard.close()
                workers[turn] = open_shard(folder, dies)
    for each in workers:
        each.close()
    (shard := open_shard(folder)).catch_up()
    return shard, crashes


@pytest.mark.parametrize("first", quick_first(range(0, 12, 4)))
def test_batching_duplicates_crashes_and_a_stale_worker_give_the_same_rows(tmp_path, first):
    crashes = 0
    for seed in range(first, first + 4):
        steps = history(rng := random.Random(seed))
        expected = calm(tmp_path / f"calm-{seed}", steps)
        found, crashed = stormy(tmp_path / f"stormy-{seed}", steps, rng)
        crashes += crashed
        assert found.archive.head == expected.archive.head
        assert all(expected.main.db.value(f"SELECT count(*) FROM {table}") for table in ("summaries", "facts", "tally"))
        for name, view in found.live.views.items():
            for stored in found.archive.scopes():
                with view.reading(stored.id) as one, expected.live.views[name].reading(stored.id) as other:
                    assert differences(one, other, view.projections) == {}, f"seed {seed}"
        expected.close()
        found.close()
    assert crashes
