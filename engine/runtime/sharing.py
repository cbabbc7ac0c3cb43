"""With an archive in Postgres, a worker takes shards and lets go of them as other workers come and go."""

import math
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Self

import structlog
from msgspec import Struct, field

from memfold.engine import faults
from memfold.engine.archive.ownership import Census, Holding, Leases
from memfold.engine.errors import Fenced, MemfoldError, StoreError, WentBack
from memfold.engine.redis.connection import command
from memfold.engine.redis.keys import ShardKeys
from memfold.engine.redis.lease import new_token
from memfold.engine.runtime import cache
from memfold.engine.runtime.host import ShardHost
from memfold.engine.runtime.listener import Listener
from memfold.engine.runtime.owned import BLOCK, OwnedShard, Tenure

logger = structlog.get_logger()

_ROUND = 0.2
"""In seconds: how often the leases are read. A hand-over leaves its shard with no owner for about as long."""
_RENEWALS_A_LEASE = 10
_LONGEST_REST = 60
"""In seconds. A worker that cannot serve a shard leaves it to others, for twice as long each time."""
_LEAVING_PATIENCE = 20
"""In seconds. Container runtimes commonly wait for 30."""


class _ShardClaim(Struct):
    """What becomes of one shard, from before this worker takes it until it may do so again."""

    owned: OwnedShard | None = None
    epoch: int = 0
    commits: Callable[[], int] = int
    resting: bool = False
    opened: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)


class Sharing(ExitStack):
    def __init__(self, worker: ShardHost) -> None:
        super().__init__()
        self._worker = worker
        self.census = Census({}, [])
        self.changes: Counter[str] = Counter()
        """How many shards were "taken" free or "taken_over", and "handed_over" or "lost"."""
        self.turned = time.monotonic()
        """When a round last ended."""
        self.trouble = ""
        """Why Postgres did not answer in that round, if it did not."""
        self._claims: dict[int, _ShardClaim] = {}
        self._failures: Counter[int] = Counter()
        self._offered: set[int] = set()
        self._renewed = self._patient_until = -math.inf
        self._numbers: Sequence[int] = ()
        self._in_round = threading.Lock()

    def __enter__(self) -> Self:
        from memfold.engine.archive.postgres import schema
        from memfold.engine.archive.postgres.database import Database

        worker, url, lease = self._worker, self._worker.settings.archive or "", self._worker.settings.lease
        with ExitStack() as stack:
            stack.enter_context(cache.emptied(worker.data))
            self.database = Database(url, primary=True)
            stack.callback(self.database.close)
            # Its own connection, so that no load on the archive can keep the lease from being renewed.
            for_leases = Database(url, connections=1, timeout=max(lease / 3, 2), primary=True)
            stack.callback(for_leases.close)
            self._numbers = worker.count_shards(schema.shard_count(self.database) or None, self.database.name)
            schema.prepare(self.database, worker.settings.shards)
            self._leases = Leases(for_leases, new_token(worker.data), lease)
            self._leases.join()
            stack.callback(self._leave)
            self.push(stack.pop_all())
        return self

    def start(self) -> None:
        """Returns once the shards that were free for this worker are served."""
        self._round()
        self._worker.repeat(self._step)
        for claim in list(self._claims.values()):
            claim.opened.wait()

    def successors(self, number: int) -> int:
        """How many other workers could take the shard over."""
        return sum(name != self._leases.name and number in each.offered for name, each in self.census.live.items())

    def _step(self) -> None:
        if self._worker.stopping.wait(_ROUND):
            return
        try:
            self._drop_unheard()
            with self._in_round:
                self._round()
            self.trouble = ""
        except Exception as error:
            self.trouble = faults.describe(error)
            raise
        finally:
            self.turned = time.monotonic()

    def _drop_unheard(self) -> None:
        """A worker that Redis does not hear serves nobody, and would not learn of an erasure by the next owner."""
        for claim in list(self._claims.values()):
            if claim.owned and time.monotonic() - claim.owned.lease.renewed > self._worker.settings.lease + BLOCK:
                claim.owned.fenced_by(Fenced("Redis does not answer"))

    def _round(self) -> None:
        worker, claims, name = self._worker, self._claims.copy(), self._leases.name
        self._renew({number for number in self._numbers if not (number in claims and claims[number].resting)})
        # Read before the census, which is then no older.
        served = {number: (claim.owned, claim.commits()) for number, claim in claims.items() if claim.owned}
        self.census = census = self._leases.census()
        plan = census.plan(patient=time.monotonic() < self._patient_until)
        for number, row in enumerate(census.shards):
            if number in served:
                (owned, commits), claim = served[number], claims[number]
                if row.epoch < claim.epoch or row.commits < commits:
                    owned.fenced_by(WentBack(f"Postgres went back in time, and has lost writes to shard {number}"))
                elif row.epoch != claim.epoch:
                    owned.fenced_by(Fenced("another worker has taken it over"))
                elif plan.get(number) != name:
                    owned.stopping.set()
            elif number in claims and not claims[number].resting:
                continue
            elif plan.get(number) == name and number not in claims:
                if (row.owner == name or row.owner not in census.live) and not worker.stopping.is_set():
                    self._claims[number] = _ShardClaim()
                    worker.spawn(partial(self._hold, number, row))
            elif row.owner == name:  # Postgres was away when this worker let go.
                self._leases.release(number, row.epoch)

    def _renew(self, offered: set[int]) -> None:
        lease, now = self._worker.settings.lease, time.monotonic()
        if offered != self._offered or now - self._renewed >= lease / _RENEWALS_A_LEASE:
            self._leases.renew(offered)
            if -math.inf < self._renewed < time.monotonic() - lease / 2:
                # Postgres may have been away for every worker. The others get time to renew, and keep their caches.
                self._patient_until = time.monotonic() + max(lease / 2, 3)
            self._offered, self._renewed = offered, now

    def _hold(self, number: int, row: Holding) -> None:
        worker, claim = self._worker, self._claims[number]
        try:
            with ExitStack() as stack:
                if owned := self._take(number, row, stack):
                    claim.opened.set()
                    self._failures[number] = 0
                    owned.stopping.wait()
        except Exception as error:
            if isinstance(error, StoreError):
                worker.fail(error)
            elif not worker.stopping.is_set():
                faults.warn("cannot serve shard", shard=number, error=faults.describe(error))
            self._failures[number] += not claim.opened.is_set()
        finally:
            claim.opened.set()
            claim.ended.set()
        self._rest(number, claim)
        del self._claims[number]

    def _take(self, number: int, row: Holding, stack: ExitStack) -> OwnedShard | None:
        """Serve the shard, unless another worker is quicker. What `stack` is given lets go of it."""
        from memfold.engine.archive.postgres.archive import PostgresArchive

        worker, claim = self._worker, self._claims[number]
        # A Postgres that went back in time would give out an epoch a second time.
        if not (epoch := self._leases.take(number, row.epoch, floor=self._epoch_in_redis(number))):
            return None
        folder = cache.new_folder(worker.data, number)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.callback(self._leases.release, number, epoch)
        archive, taken_over = PostgresArchive(self.database, number, epoch), row.owner not in (None, self._leases.name)
        tenure = Tenure(archive, epoch, self.database.name, worker.clock(), taken_over)
        projections, token = worker.projections, f"{self._leases.name}.{epoch}"
        owned = OwnedShard(
            number, folder, worker.settings, worker.redis, worker.reads, projections, token, worker.clock, tenure
        )
        stack.callback(self._let_go, claim, owned)
        (listener := Listener(worker, owned)).recovery.reintroduce()
        worker.add(owned, listener)
        worker.serve(owned)
        claim.epoch, claim.commits = epoch, lambda: archive.commits
        claim.owned = owned
        self._changed("taken_over" if taken_over else "taken", owned)
        return owned

    def _let_go(self, claim: _ShardClaim, owned: OwnedShard) -> None:
        served, claim.owned = claim.owned, None
        self._worker.remove(owned)
        if served:
            self._changed("lost" if owned.fenced else "handed_over", owned)
        staying = not self._worker.stopping.is_set()
        orderly = bool(served) and not owned.fenced and not self.trouble
        owned.let_go(orderly=orderly, succeeded=staying or self.successors(owned.number) > 0)

    def _changed(self, how: str, owned: OwnedShard) -> None:
        self.changes[how] += 1
        fields = {"shard": owned.number, "epoch": owned.tenure and owned.tenure.epoch}
        if owned.fenced:
            faults.warn("shard lost", **fields, why=str(owned.fenced))
        else:
            with suppress(OSError):
                logger.info(f"shard {how.replace('_', ' ')}", **fields)

    def _rest(self, number: int, claim: _ShardClaim) -> None:
        """After a failure the shard is left to others for a while, and until Redis answers for it again."""
        if failures := self._failures[number]:
            claim.resting = True
            self._worker.stopping.wait(min(_ROUND * 2 ** min(failures, 20), _LONGEST_REST))
            while not self._worker.stopping.is_set():
                with suppress(MemfoldError):
                    self._epoch_in_redis(number)
                    return
                self._worker.stopping.wait(_ROUND)

    def _epoch_in_redis(self, number: int) -> int:
        return int(self._worker.redis.run(command("HGET", ShardKeys(number).state, "epoch")) or 0)

    def _leave(self) -> None:
        """Each shard's own thread is handing it over. What cannot be done in time is left to the lease."""
        deadline = time.monotonic() + _LEAVING_PATIENCE
        with self._in_round, suppress(MemfoldError):
            if not self.trouble:
                self._leases.renew(())
        for claim in list(self._claims.values()):
            claim.ended.wait(deadline - time.monotonic())
        with suppress(MemfoldError):
            self._leases.leave()
