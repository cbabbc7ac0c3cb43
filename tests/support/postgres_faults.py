"""The fault driver with the archive in Postgres: three workers share the shards, and Postgres fails too."""

import shutil
import threading
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from functools import partial

from memfold import Memory
from memfold.engine.redis import keys, lua
from memfold.engine.redis.lease import new_token
from support import eventually, user
from support.faults import ERASED, SHARDS, OneServer, patiently, scopes_of
from support.postgres import PgBouncer, Postgres
from support.processes import Proxy, paused

LEASE = 3
_OWNERS = """
SELECT number, name, epoch FROM memfold.shards JOIN memfold.workers ON name = owner WHERE expires > now()"""


class SharedArchive(OneServer):
    """Each worker reaches Postgres through a proxy of its own."""

    WORKERS, PAUSE, AHEAD = 3, 0.04, 100
    OWN_FAULTS = (
        "kill_and_delete_folder", "pause_past_lease", "join_and_leave", "restart_postgres", "pause_postgres",
        "cut_off_postgres", "cut_off_one_worker", "cut_commit", "delayed_write",
    )  # fmt: skip
    FAULTS = (*OneServer.FAULTS, *OWN_FAULTS)

    def start_redis(self):
        self.postgres = self.enter_context(Postgres())
        self._database, self._port = self.postgres.new_database().rpartition("/")[2], self.front_of(self.postgres)
        return super().start_redis()

    def front_of(self, postgres):
        return postgres.port

    def start_worker(self, index):
        proxy = self.enter_context(Proxy(self._port))
        worker = self.launch(index, archive=self.postgres.url(self._database, proxy.port), lease=LEASE)
        worker.proxy = proxy
        return worker

    def _owners(self):
        """By the folder of each worker, the shards that both Postgres and Redis count as its."""
        found = defaultdict(list)
        for number, name, epoch in sorted(self.postgres.admin(_OWNERS, self._database)):
            if self.node.admin.hget(keys.ShardKeys(number).state, "worker") == f"{name}.{epoch}".encode():
                found[name.partition(":")[0]].append(number)
        return found

    def find_shards(self):
        """Whatever has happened, the shares must come out even again."""

        def even():
            owners = self._owners()
            for worker in self.workers:
                assert worker.process.poll() is None, worker.log.read_text()[-2000:]
                worker.shards = owners[_name(worker)]
            return sorted(len(worker.shards) for worker in self.workers) == [1, 1, 2]

        eventually(even, 120)

    def keeps_up(self, shard):
        """The views too, since a takeover gives them more to do. A group has a notice for each batch."""
        stream, admin = keys.ShardKeys(shard).archived, self.node.admin
        groups = admin.xinfo_groups(stream) if admin.exists(stream) else []

        def unread(group):  # Redis's own figure, `lag`, stays too high after a restart.
            return len(admin.xrange(stream, b"(" + group["last-delivered-id"], count=100))

        return super().keeps_up(shard) and all(group["pending"] + unread(group) < 100 for group in groups)

    def _until_taken_from(self, worker):
        others = [_name(each) for each in self.workers if each is not worker]
        eventually(lambda: sum(len(own) for name, own in self._owners().items() if name in others) == SHARDS, 120)

    @contextmanager
    def _view_of_dead_worker(self):
        (worker := self.rng.choice(self.workers)).kill()
        yield min(worker.data.glob("cache-*/views.db"), key=lambda path: -path.stat().st_size)
        worker.start()

    def kill_and_delete_folder(self):
        (worker := self.rng.choice(self.workers)).kill()
        shutil.rmtree(worker.data)
        self._until_taken_from(worker)
        worker.start()

    def pause_past_lease(self):
        with paused((worker := self.rng.choice(self.workers)).process):
            self._until_taken_from(worker)
            self.write(50)

    def stale_worker(self):
        """It wakes after the others have taken over, with events waiting, and neither server's news gets through."""
        old, woken = self.rng.choice(self.workers), threading.Event()
        name = _name(old).encode()

        def hold(chunk):
            if (lua.CLAIM.sha in chunk and name in chunk) or b"memfold.workers" in chunk:
                woken.wait(60)

        with ExitStack() as asleep:
            asleep.enter_context(paused(old.process))
            self.proxy.decide = old.proxy.decide = hold
            self._until_taken_from(old)
            self.write(100)
            with ExitStack() as others:
                for worker in self.workers:
                    if worker is not old:
                        others.enter_context(paused(worker.process))
                self.write(100)
                asleep.close()
                self.write(200)
        woken.set()

    def delayed_write(self):
        """A write is held up on its way. It arrives after the next owner has archived its events, and erased them."""
        old, held, arriving = self.rng.choice(self.workers), threading.Event(), threading.Event()
        scope = self.rng.choice(scopes_of(old))

        def hold(chunk):
            if b"BEGIN" in chunk:
                held.set()
                arriving.wait(300)

        with self._agents_waiting(), Memory(self.url, shards=SHARDS, timeout=120) as whole:
            for name in scopes_of(old):
                patiently(whole.scoped(name).sync)
            session = whole.scoped(scope).session(f"removed-{len(self._left)}")
            old.proxy.decide = hold
            patiently(session.append, user(ERASED))
            held.wait(10)
            with paused(old.process):
                self._until_taken_from(old)
                patiently(partial(whole.scoped(scope).forget, session=session.id))
                self._left[scope, session.id] = []
                arriving.set()
            self.find_shards()

    def join_and_leave(self):
        self.workers.append(self.start_worker(max(worker.index for worker in self.workers) + 1))
        self.write(self.rng.randint(1, 200))
        leaving = self.workers.pop(self.rng.randrange(len(self.workers)))
        assert leaving.stop() == 0, leaving.log.read_text()[-2000:]

    def restart_postgres(self):
        self.postgres.kill()
        self.write(self.rng.randint(20, 300))
        self.postgres.start()

    def pause_postgres(self):
        """Now and then for longer than the lease."""
        with self.postgres.paused():
            self.write(self.rng.choice((20, 100, 500)))

    def cut_off_postgres(self):
        for worker in self.workers:
            worker.proxy.point_at(None)
        self.write(self.rng.choice((20, 100, 500)))
        for worker in self.workers:
            worker.proxy.point_at(self._port)

    def cut_off_one_worker(self):
        (worker := self.rng.choice(self.workers)).proxy.point_at(None)
        self._until_taken_from(worker)
        worker.proxy.point_at(self._port)

    def cut_commit(self):
        """The worker cannot tell whether its write happened."""
        cuts, lock = self.rng.choices(("request", "reply"), k=6), threading.Lock()

        def decide(chunk):
            with lock:
                return cuts.pop() if cuts and b"COMMIT\0" in chunk else None

        for worker in self.workers:
            worker.proxy.decide = decide
        eventually(lambda: not cuts, 120)

    def _check(self, made):
        """Against what Postgres holds, and not what a worker remembers of it."""
        for worker in self.workers:
            worker.kill()
        self.workers[0].start()
        self._until_taken_from(self.workers[1])
        found = super()._check(made)
        if found.incidents["archive_behind"]:
            found.problems.append("Postgres is said to have gone back in time")
        logs = "".join(path.read_text() for path in self._folder.glob("worker-*.log"))
        if found.incidents["parked"] or "event parked" in logs:
            found.problems.append("a sound event was parked")
        found.changes = Counter({how: logs.count(f'"shard {how}"') for how in ("taken over", "handed over", "lost")})
        return found

    def _incidents(self):
        found = defaultdict(list)
        for shard, kind, time in self.postgres.admin("SELECT shard, kind, time FROM memfold.incidents", self._database):
            found[shard].append((kind.decode(), time))
        return found


class BehindPgBouncer(SharedArchive):
    def front_of(self, postgres):
        return self.enter_context(PgBouncer(postgres)).port


def _name(worker):
    return new_token(worker.data).partition(":")[0]
