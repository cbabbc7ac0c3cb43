"""The fault driver: agents append without pause while real processes fail, and then the history is checked.

The seed fixes the events, the order of the faults and their targets. The operating system still decides the timing.
"""

import math
import random
import resource
import sqlite3
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from msgspec import Struct

from memfold import BacklogFull, Memory, Unavailable
from memfold.cli.rebuilding import verified
from memfold.engine import times
from memfold.engine.events import Scope
from memfold.engine.redis import keys, lua
from memfold.engine.redis.log import decode_entry
from memfold.engine.sqlite import database
from support import assistant, eventually, text_of, user
from support.model import FakeModel, Raw, faithful
from support.processes import Cluster, Node, Proxy, Sentinels, WorkerProcess, paused

SHARDS, TIMEOUT = 4, 1.0
BACK_WITHIN = 10
"""In seconds from the end of a failover: by then every agent must have appended, and every worker answered."""
_WRITERS, _SCOPES, _SESSION_EVENTS = 2, 12, 400
_LOSSES = ("redis_lost", "redis_rolled_back", "redis_changed", "gap")
ERASED = "quokka"
_WORDS = "order parcel depot route invoice driver customs pallet label refund delay scan weight zone".split()  # noqa: SIM905

# Rewrites a stream with its newest entry cut short, if that is not archived. Returns the entry as it was.
_CORRUPT = """
local last, archived = unpack(redis.call('HMGET', KEYS[1], 'last', 'archived'))
local entries = redis.call('XRANGE', KEYS[2], '-', '+')
if last == archived or #entries == 0 then return false end
local fields = entries[#entries][2]
local whole = fields[4]
fields[4] = string.sub(whole, 1, 9)
redis.call('DEL', KEYS[2])
for _, entry in ipairs(entries) do redis.call('XADD', KEYS[2], entry[1], unpack(entry[2])) end
return whole
"""


class Outcome(Struct):
    """`lost` counts the acknowledged events that Redis itself lost, by fault. `problems` must be empty."""

    events: int
    faults: Counter
    refusals: int
    slowest: float
    lost: Counter
    incidents: Counter
    problems: list[str]
    slowest_return: float
    changes: Counter | None = None


def message(id):
    rng = random.Random(id)
    words = " ".join(rng.choices(_WORDS, k=3000 if rng.random() < 0.003 else rng.randint(4, 30)))
    return rng.choice((user, assistant))(f"ORD-{rng.randrange(9999)}: {words}")


class Writer(threading.Thread):
    """An agent in several sessions. It repeats a call that fails, with the same ids, until Redis acknowledges it."""

    def __init__(self, url, name, pause):
        super().__init__(name=name, daemon=True)
        self.memory, self.done = Memory(url, shards=SHARDS, timeout=TIMEOUT), threading.Event()
        self.acknowledged = defaultdict(list)
        self.events = self.refusals = self.slowest = 0
        self.allowed = math.inf
        """Past so many events it goes slowly."""
        self.error, self.turn, self._pause = None, threading.Lock(), pause

    def run(self):
        rng, runs = random.Random(self.name), Counter()
        try:
            while not self.done.wait(self._pause if self.events < self.allowed else 0.5):
                scope = f"scope-{rng.randrange(_SCOPES)}"
                runs[scope] += len(self.acknowledged[scope, f"{self.name}-{runs[scope]}"]) > _SESSION_EVENTS
                session = self.memory.scoped(scope).session(f"{self.name}-{runs[scope]}")
                ids = [f"{self.name}.{self.events + n}" for n in range(rng.choice((1, 1, 2, 4, 12)))]
                with self.turn:
                    self._append(session, ids)
                self.acknowledged[scope, session.id] += ids
                self.events += len(ids)
        except Exception as error:
            self.error = error

    def _append(self, session, ids):
        while True:
            messages, started = list(map(message, ids)), time.monotonic()
            try:
                return session.extend(messages, ids)
            except (Unavailable, BacklogFull):
                self.refusals += 1
            finally:
                self.slowest = max(self.slowest, time.monotonic() - started)
            if self.done.wait(0.02):
                time.sleep(0.1)


class Driver(ExitStack):
    """Two workers with two shards each. A subclass supplies Redis, and the faults that are its own."""

    WORKERS, PAUSE, AHEAD = 2, 0.015, 100
    """An agent pauses for so many seconds between appends, and slows down so many events past what is asked of it."""
    FAULTS = (
        "kill_worker", "pause_worker", "full_disk", "delete_view", "corrupt_view", "corrupt_entry", "model_outage",
        "pause_redis", "maxmemory_noeviction", "maxmemory_volatile_lru", "kill_while_removing",
    )  # fmt: skip

    def __init__(self, folder, seed, mutation=None):
        super().__init__()
        self.rng, self._seed, self._folder = random.Random(seed), seed, folder
        self._module = ("support.mutants", mutation) if mutation else ("memfold",)
        self._destroyed, self._fault, self._slowest_return = {}, None, 0
        self._left = {}
        """By scope and session, the ids that removals should have left."""

    def drive(self, faults, events=0, kinds=None, may_begin=lambda number, fault: True):
        """Each kind of fault comes once before any comes again. The first that may not begin ends the run."""
        self.url, self.model = self.start_redis(), self.enter_context(FakeModel())
        self.workers = [self.start_worker(index) for index in range(self.WORKERS)]
        self.writers = [Writer(self.url, f"w{self._seed}{letter}", self.PAUSE) for letter in "abcdef"[:_WRITERS]]
        for writer in self.writers:
            self.callback(writer.memory.close)
            self.callback(writer.done.set)
            writer.start()
        self.find_shards()
        eventually(lambda: all(map(self._has_archived, range(SHARDS))), 120)
        self.write(100)
        kinds, deck, made = kinds or self.FAULTS, [], Counter()
        for number in range(faults):
            deck = deck or self.rng.sample(kinds, len(kinds))
            self._fault = (deck.pop(), times.now())
            if not may_begin(number + 1, self._fault[0]):
                break
            getattr(self, self._fault[0])()
            made[self._fault[0]] += 1
            self.write(max(20, events * (number + 1) // faults - self.events))
            self._let_workers_catch_up()
            self.find_shards()
            for worker in self.workers:
                assert worker.process.poll() is None, f"{self._fault[0]}: {worker.log.read_text()[-2000:]}"
        for writer in self.writers:
            writer.done.set()
            writer.join(60)
        return self._check(made)

    def start_worker(self, index):
        worker = self.launch(index, "--shards", f"{2 * index}-{2 * index + 1}")
        worker.shards = (2 * index, 2 * index + 1)
        return worker

    def find_shards(self):
        """Returns once each worker serves those that its `shards` names."""
        eventually(lambda: len(list(self._folder.glob("*/shard-*/views.db"))) == SHARDS)

    def _has_archived(self, shard):
        """Until then its files may be half made, and a worker that cannot open them exits."""
        return int(self.node_of(shard).admin.hget(keys.ShardKeys(shard).state, "head") or 0)

    def launch(self, index, *words, **settings):
        settings |= {
            "shards": SHARDS,
            "stream_events": 50,
            "chunk_tokens": 4000,
            "model": "fake",
            "model_backoff": 0.02,
        }
        settings |= {"quota": '{"daily_model_tokens": null}', "environment": {"OPENAI_BASE_URL": self.model.url}}
        place = (self.url, self._folder / f"worker-{index}", *words)
        worker = self.enter_context(WorkerProcess(*place, module=self._module, **settings))
        assert worker.process.poll() is None, worker.log.read_text()[-2000:]
        worker.index = index
        return worker

    @property
    def events(self):
        return sum(writer.events for writer in self.writers)

    def write(self, count):
        goal = self.events + count
        for writer in self.writers:  # On a busy machine, agents would outrun for good a fault that waits for a worker.
            writer.allowed = writer.events + count + self.AHEAD
        eventually(lambda: self.events >= goal or any(writer.error for writer in self.writers), 60 + count / 10)
        for writer in self.writers:
            if writer.error:
                raise writer.error

    def _let_workers_catch_up(self):
        """On a slow machine the agents would outrun them for good."""

        def keeping_up():
            return all(map(self.keeps_up, range(SHARDS)))

        if not keeping_up():
            with self._agents_waiting():
                eventually(keeping_up, 300)

    def keeps_up(self, shard):
        return self.node_of(shard).admin.xlen(keys.ShardKeys(shard).feed) < 500

    @contextmanager
    def _agents_waiting(self):
        with ExitStack() as stack:
            for writer in self.writers:
                stack.enter_context(writer.turn)
            yield

    def until_refused(self):
        before = sum(writer.refusals for writer in self.writers)
        eventually(lambda: sum(writer.refusals for writer in self.writers) > before)

    @contextmanager
    def failing_over(self):
        """Times the return of agents and workers from when the block ends, on connections made before it."""
        with Memory(self.url, shards=SHARDS, timeout=BACK_WITHIN) as memory:
            scopes = [memory.scoped(scope) for worker in self.workers for scope in scopes_of(worker)[:1]]
            for scope in scopes:
                patiently(scope.facts)
            yield
            ended, before = time.monotonic(), [writer.events for writer in self.writers]
            for writer in self.writers:
                writer.allowed = writer.events + self.AHEAD
            # An append that was acknowledged just before may be counted just after. It has at most 12 events.
            eventually(lambda: all(w.events > count + 12 for w, count in zip(self.writers, before, strict=True)))
            for scope in scopes:
                patiently(scope.facts)
            self._slowest_return = max(self._slowest_return, time.monotonic() - ended)

    def destroyed(self, ids):
        for id in ids:
            self._destroyed[id] = self._fault

    def kill_worker(self):
        (worker := self.rng.choice(self.workers)).kill()
        worker.start()

    def kill_while_removing(self):
        """Pops, clears and erasures beside the agents' sessions. The worker dies during the last."""
        worker, prefix = self.rng.choice(self.workers), f"removed-{len(self._left)}"
        scope = self.rng.choice(scopes_of(worker))
        with Memory(self.url, shards=SHARDS, timeout=120) as whole, ThreadPoolExecutor(1) as pool:
            memory, ids = whole.scoped(scope), ["first", "erased", "last"]
            popped, cleared, thinned, gone = sessions = [memory.session(f"{prefix}-{number}") for number in range(4)]
            for session in sessions:
                patiently(session.extend, [message("first"), user(ERASED), message("last")], ids)
            patiently(memory.sessions)
            popped.pop()
            popped.pop()
            cleared.clear()
            patiently(partial(memory.forget, session=thinned.id, event="erased"))
            erasing = pool.submit(patiently, partial(memory.forget, session=gone.id))
            time.sleep(self.rng.uniform(0, 0.05))
            worker.kill()
            worker.start()
            erasing.result()
        for session, left in zip(sessions, (["first"], [], ["first", "last"], []), strict=True):
            self._left[scope, session.id] = left

    def pause_worker(self):
        """It wakes to find its lease gone, as after a pause of more than ten seconds."""
        with paused((worker := self.rng.choice(self.workers)).process):
            self.write(self.rng.randint(20, 200))
            for shard in worker.shards:
                self.node_of(shard).admin.delete(keys.ShardKeys(shard).owner)

    def full_disk(self):
        """No file of the worker's can be written, its log included. A size limit does that without root."""
        pid = self.rng.choice(self.workers).process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        self.write(200)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)

    @contextmanager
    def _view_of_dead_worker(self):
        (worker := self.rng.choice(self.workers)).kill()
        yield worker.data / f"shard-{self.rng.choice(worker.shards):02}" / "views.db"
        worker.start()

    def delete_view(self):
        with self._view_of_dead_worker() as path:
            database.remove(path)

    def corrupt_view(self):
        """From its header on, or only past the first pages, so that it still opens."""
        with self._view_of_dead_worker() as path:
            with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path)) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            kept = path.read_bytes()[: self.rng.choice((0, 8 * 4096))]
            path.write_bytes(kept.ljust(path.stat().st_size, b"\xa5"))

    def corrupt_entry(self):
        worker = self.rng.choice(self.workers)
        shard = self.rng.choice(worker.shards)
        admin = self.node_of(shard).admin

        def corrupt():
            for _, fields in admin.xrevrange(keys.ShardKeys(shard).feed, count=1):
                prefix = fields[b"p"].split()[0]
                return admin.eval(_CORRUPT, 2, prefix, prefix + b":log")

        with paused(worker.process):
            self.write(50)
            self.destroyed(_ids([eventually(corrupt)]))

    def model_outage(self):
        failure = Raw(self.rng.choice((429, 500, 503)), {"error": {"message": "down"}})
        self.model.answer, before = lambda request: failure, len(self.model.requests)
        for number in range(_SCOPES):  # An ended session needs the model at once.
            session = self.writers[0].memory.scoped(f"scope-{number}").session(f"outage-{before}")
            with suppress(Unavailable):
                session.append(user("Is the parcel at the depot yet?"))
                session.end()
        eventually(lambda: len(self.model.requests) > before + 2, 120)
        self.write(50)
        self.model.answer = faithful

    def pause_redis(self):
        with paused(self.node_of(self.rng.randrange(SHARDS)).process):
            self.until_refused()

    @contextmanager
    def _maxmemory(self, policy):
        """Far below what is in use: every key that may be evicted is, and appends are refused."""
        admin = self.node_of(self.rng.randrange(SHARDS)).admin
        admin.config_set("maxmemory-policy", policy, "maxmemory", 1)
        self.until_refused()
        yield admin
        admin.config_set("maxmemory", 0)

    def maxmemory_noeviction(self):
        with self._maxmemory("noeviction"):
            self.until_refused()

    def maxmemory_volatile_lru(self):
        with self._maxmemory("volatile-lru") as admin:
            eventually(lambda: admin.info("stats")["evicted_keys"])

    def _check(self, made):
        problems, lost = [], Counter()
        with Memory(self.url, shards=SHARDS, timeout=120) as memory:
            for number in range(_SCOPES):
                patiently(memory.scoped(f"scope-{number}").sync, 600)
            if differences := patiently(verified, memory)[1]:
                problems.append(f"verify fails: {differences}")
            for (scope, name), left in self._left.items():
                session = memory.scoped(scope).session(name)
                if [event.id for event in session.events()] != left or ERASED in text_of(session.context()):
                    problems.append(f"{scope}/{name}: a removal was undone, or took too much")
                if any(ERASED in hit.text for hit in memory.scoped(scope).recall(ERASED)):
                    problems.append(f"{scope}: recall finds what was removed")
            incidents = self._incidents()
            sessions = [each for writer in self.writers for each in writer.acknowledged.items()]
            for (scope, name), acknowledged in sessions:
                session, shard = memory.scoped(scope).session(name), keys.shard_of(Scope("default", scope), SHARDS)
                events = session.events()
                ids = [event.id for event in events]
                kept = set(ids)
                if ids != [id for id in acknowledged if id in kept]:
                    problems.append(f"{scope}/{name}: events are repeated, out of order or made up")
                if any(event.data != message(event.id) for event in events):
                    problems.append(f"{scope}/{name}: an event has changed")
                if events and session.context(20_000).messages[-1] != events[-1].data:
                    problems.append(f"{scope}/{name}: the context does not end with the last event")
                for id in set(acknowledged) - kept:
                    fault, when = self._destroyed.get(id, (None, 0))
                    lost[fault] += 1
                    if not fault:
                        problems.append(f"{id} is lost, though Redis did not lose it")
                    elif not any(kind in _LOSSES and time > when for kind, time in incidents[shard]):
                        problems.append(f"{id} was lost in {fault}, and the operator was not told")
        if (slowest := max(writer.slowest for writer in self.writers)) > 10 * TIMEOUT:
            problems.append(f"an append hung for {slowest:.1f} s")
        if self._slowest_return > BACK_WITHIN:
            problems.append(f"agents and workers were back only {self._slowest_return:.1f} s after a failover")
        kinds = Counter(kind for found in incidents.values() for kind, _ in found)
        refusals = sum(writer.refusals for writer in self.writers)
        return Outcome(self.events, made, refusals, slowest, lost, kinds, problems, self._slowest_return)

    def _incidents(self):
        """From the archives, since `status` lists only the newest."""
        found = {}
        for path in self._folder.glob("*/shard-*/archive.db"):
            with closing(sqlite3.connect(path)) as db:
                found[int(path.parent.name[-2:])] = db.execute("SELECT kind, time FROM incidents").fetchall()
        return found


class OneServer(Driver):
    """A server with an append-only file, behind the address that a failover moves."""

    FAULTS = (
        *Driver.FAULTS,
        "restart_with_data",
        "restart_without_data",
        "cut_append",
        "promote_replica",
        "planned_failover",
        "stale_worker",
    )

    def start_redis(self):
        self.node = self._start_node()
        self.proxy = self.enter_context(Proxy(self.node.port))
        return self.proxy.url

    def _start_node(self):
        return self.enter_context(Node("--appendonly", "yes"))

    def node_of(self, shard):
        return self.node

    def _replace_server(self, successor, before=lambda: None):
        """Only what was waiting in the old server, and is not in the new one, may be missing in the end."""
        with paused(self.rng.choice(self.workers).process):  # So that something is waiting.
            before()
            self.write(30)
            self.proxy.point_at(None)
            waiting = _held(self.node.admin, archived=False)
            self.node.kill()
            self.until_refused()
        self.node = successor()
        self.destroyed(waiting - _held(self.node.admin, archived=True))
        self.proxy.point_at(self.node.port)

    def _restarted(self):
        self.node.start()
        return self.node

    def restart_with_data(self):
        self._replace_server(self._restarted)

    def restart_without_data(self):
        self._replace_server(lambda: self.node.lose_data() or self._restarted())

    def promote_replica(self):
        """One that has missed the master's last writes."""
        replica = self._start_node().follow(self.node)
        self._replace_server(lambda: replica, before=lambda: replica.admin.replicaof("NO", "ONE"))

    def planned_failover(self):
        """It loses nothing. The address moves a little later, and open connections stay with the former master."""
        former, replica = self.node, self._start_node().follow(self.node)
        with self.failing_over():
            former.hand_over()
            self.until_refused()
            self.node, self.proxy.target = replica, replica.port
        former.kill()

    def cut_append(self):
        """Three in a row outlast the client's own retries."""
        cuts, lock = self.rng.choices(("request", "reply"), k=8), threading.Lock()

        def decide(chunk):
            with lock:
                return cuts.pop() if cuts and lua.APPEND.sha in chunk else None

        self.proxy.decide = decide
        eventually(lambda: not cuts)

    def stale_worker(self):
        """A paused worker's folder lock lapses, as on a network disk, and it wakes after another has started there.

        Its renewals are held up on the way, so it works on for a while before it learns that it was replaced.
        """
        old, woken = self.rng.choice(self.workers), threading.Event()
        shards = [keys.ShardKeys(shard) for shard in old.shards]
        token = eventually(lambda: self.node.admin.get(shards[0].owner))

        def hold(chunk):
            if lua.CLAIM.sha in chunk and token in chunk:
                woken.wait(60)

        self._settled(old)
        with ExitStack() as asleep:
            with ExitStack() as writing:  # Paused inside a transaction, it would only block the new worker.
                for path in sorted(old.data.glob("shard-*/*.db")):
                    writing.enter_context(closing(sqlite3.connect(path, timeout=60))).execute("BEGIN IMMEDIATE")
                asleep.enter_context(paused(old.process))
            self.proxy.decide = hold
            for lock in old.data.glob(".shard-*.lock"):
                lock.unlink()
            with self._agents_waiting():
                new = self.workers[old.index] = self.start_worker(old.index)
            self.write(100)
            self._settled(new)
            with paused(new.process):
                self.write(100)
                asleep.close()
                self.write(200)
        woken.set()
        assert old.process.wait(60) == 1, "the stale worker must stop"

    def _settled(self, worker):
        with self._agents_waiting(), Memory(self.url, shards=SHARDS, timeout=300) as memory:
            for scope in scopes_of(worker):
                patiently(memory.scoped(scope).facts)


class ThreeMasters(Driver):
    """A Cluster that syncs each write to disk, so that nothing but a corrupt entry may be lost."""

    FAULTS = (*Driver.FAULTS, "migrate_slot", "restart_master")

    def start_redis(self):
        self.cluster = self.enter_context(Cluster("--appendonly", "yes", "--appendfsync", "always"))
        return self.cluster.url

    def node_of(self, shard):
        return self.cluster.node_of(shard)

    def migrate_slot(self):
        shard = self.rng.randrange(SHARDS)
        target = self.rng.choice([node for node in self.cluster.nodes if node is not self.node_of(shard)])
        self.cluster.migrate(shard, target, between=lambda: time.sleep(0.05))

    def restart_master(self):
        (node := self.node_of(self.rng.randrange(SHARDS))).kill()
        self.until_refused()
        node.start()
        self.cluster.agree()


class BehindSentinel(Driver):
    """A master and a replica, of which agents and workers know only the Sentinels."""

    FAULTS = ("sentinel_failover", "kill_master", "kill_worker", "kill_while_removing")

    def start_redis(self):
        self.sentinels = self.enter_context(Sentinels("--appendonly", "yes"))
        return self.sentinels.url

    def node_of(self, shard):
        return eventually(lambda: self.sentinels.master)

    def _not_replicated(self, former):
        self.destroyed(_held(former.admin, archived=False) - _held(self.node_of(0).admin, archived=True))

    def sentinel_failover(self):
        """For some seconds there are two masters. What the former one has taken is gone once it is demoted."""
        with self.failing_over():
            former = self.sentinels.fail_over()
            # It is kept from being demoted until the driver has looked at it, so nobody learns of it by READONLY.
            former.admin.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")
        self._not_replicated(former)
        former.admin.execute_command("ACL", "SETUSER", "default", "+@all")
        eventually(former.is_following, 120)
        self.sentinels.settle()

    def kill_master(self):
        with self.failing_over():
            former = self.sentinels.fail_over(kill=True)
        with Node("--appendonly", "yes", "--dir", former.folder) as remains:
            eventually(lambda: not remains.admin.info("persistence")["loading"])
            self._not_replicated(remains)
        former.start()
        eventually(former.is_following, 120)
        self.sentinels.settle()


def scopes_of(worker):
    names = (f"scope-{number}" for number in range(_SCOPES))
    return [name for name in names if keys.shard_of(Scope("default", name), SHARDS) in worker.shards]


def _ids(entries):
    found = set()
    for packed in entries:
        with suppress(ValueError):  # An entry that was corrupted earlier.
            found.add(decode_entry(packed).id)
    return found


def _held(admin, archived):
    """The ids of the events in a server's streams, with or without those that it knows to be archived."""
    found = set()
    for stream in admin.keys("*:log"):
        epoch, count = admin.hmget(stream.removesuffix(b":log"), "epoch", "archived")
        if epoch:
            start = "-" if archived else b"%s-%d" % (epoch, int(count) + 1)
            found |= _ids(fields[b"e"] for _, fields in admin.xrange(stream, start))
    return found


def patiently(call, *arguments):
    """A worker may still be taking its shards back, or mending a view."""

    def attempt():
        with suppress(Unavailable):
            return [call(*arguments)]

    return eventually(attempt, 120)[0]
