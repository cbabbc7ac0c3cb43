"""Real processes on loopback: servers, a Cluster, Sentinels, workers, and a proxy that can cut or hold a connection."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from memfold.embedded.server import Server, find_server
from memfold.engine.redis.keys import ShardKeys
from support import eventually

LOOPBACK = "127.0.0.1"
_SLOTS = 16384


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def get(port, path):
    """The status and text of a worker's answer on its `metrics_port`."""
    try:
        with urllib.request.urlopen(f"http://{LOOPBACK}:{port}{path}") as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


class Node(ExitStack):
    """A server on a port. `admin` reaches it by its unix socket, whatever is done to the port."""

    def __init__(self, *options, password=None, tls=False):
        super().__init__()
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="memfold-node-", dir="/tmp"))
        self.url = f"redis://{LOOPBACK}:{self.port}"
        self._options = ["--bind", LOOPBACK, "--tls-port" if tls else "--port", self.port, *options]
        self._options += ["--requirepass", password] if password else []
        self.callback(shutil.rmtree, self.folder)
        address = str(self.folder / "redis.sock")
        self.admin = redis.Redis(unix_socket_path=address, password=password, retry=Retry(NoBackoff(), 2))
        self.callback(self.admin.close)
        self.start()
        self.callback(self.kill)

    def start(self):
        self._server = Server(find_server(), self.folder, self.folder / "redis.sock", list(map(str, self._options)))
        self.process = self._server.process

    def kill(self):
        self.process.kill()
        self._server.stop()

    def lose_data(self):
        shutil.rmtree(self.folder / "appendonlydir")

    def follow(self, master):
        master.admin.config_set("repl-diskless-sync-delay", 0)
        self.admin.replicaof(LOOPBACK, master.port)
        eventually(self.is_following)
        return self

    def is_following(self):
        return self.admin.info("replication").get("master_link_status") == "up"

    def hand_over(self):
        """A planned failover: it waits for its replica, and they change roles. Its connections stay open."""
        eventually(lambda: self.admin.info("replication").get("slave0", {}).get("state") == "online")
        self.admin.execute_command("FAILOVER")
        eventually(self.is_following)


class Sentinels(ExitStack):
    """A master and a replica, which three Sentinels watch under the name `main`."""

    def __init__(self, *options, password=None, sentinel_password=None):
        super().__init__()
        options += ("--masterauth", password) if password else ()
        self.nodes = first, second = [self.enter_context(Node(*options, password=password)) for _ in range(2)]
        second.follow(first)
        lines = [f"bind {LOOPBACK}", f"sentinel monitor main {LOOPBACK} {first.port} 2"]
        lines += ["sentinel down-after-milliseconds main 2000", "sentinel failover-timeout main 5000"]
        lines += [f"sentinel auth-pass main {password}"] if password else []
        lines += [f"requirepass {sentinel_password}"] if sentinel_password else []
        self.ports, self.processes, self.admins = [free_port() for _ in range(3)], [], []
        for port in self.ports:
            (file := first.folder / f"sentinel-{port}.conf").write_text("\n".join([f"port {port}", *lines, ""]))
            process = subprocess.Popen([find_server(), file, "--sentinel"], stdout=subprocess.DEVNULL)
            self.callback(process.wait)
            self.callback(process.kill)
            self.processes.append(process)
            self.admins.append(self.enter_context(redis.Redis(LOOPBACK, port, password=sentinel_password)))
        hosts = ",".join(f"{LOOPBACK}:{port}" for port in self.ports)
        self.url = f"redis+sentinel://{f':{password}@' if password else ''}{hosts}/main"
        self.url += f"?sentinel_password={sentinel_password}" if sentinel_password else ""
        self.settle()

    @property
    def master(self):
        """None while the Sentinels disagree."""
        ports = {admin.sentinel_master("main")["port"] for admin in self.admins}
        return next((node for node in self.nodes if ports == {node.port}), None)

    def settle(self):
        """Returns once they could fail over."""

        def ready(admin):
            with suppress(redis.ConnectionError):
                replicas = [(each["flags"], each.get("master-link-status")) for each in admin.sentinel_slaves("main")]
                return admin.sentinel_master("main")["num-other-sentinels"] == 2 and replicas == [("slave", "ok")]

        eventually(lambda: all(map(ready, self.admins)), 120)

    def fail_over(self, kill=False):
        """Returns the former master once all name the new one. Unless it is killed, it takes writes for a while."""
        former = eventually(lambda: self.master)
        if kill:
            former.kill()
        else:
            self.admins[0].sentinel_failover("main")
        eventually(lambda: self.master not in (None, former), 120)
        return former


class Cluster(ExitStack):
    """Three masters, each with a third of the slots."""

    def __init__(self, *options, **keywords):
        super().__init__()
        self._options, self._keywords = options, keywords
        self.nodes = []
        for index in range(3):
            self.add().admin.execute_command(
                "CLUSTER", "ADDSLOTSRANGE", index * _SLOTS // 3, (index + 1) * _SLOTS // 3 - 1
            )
        self.url = self.nodes[0].url
        self.agree()

    def add(self):
        bus = free_port()
        options = ("--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-announce-ip", LOOPBACK)
        node = self.enter_context(Node(*options, "--cluster-node-timeout", 30000, *self._options, **self._keywords))
        node.id = node.admin.execute_command("CLUSTER", "MYID").decode()
        node.admin.execute_command("CLUSTER", "SET-CONFIG-EPOCH", len(self.nodes) + 1)
        for other in self.nodes:
            other.admin.execute_command("CLUSTER", "MEET", LOOPBACK, node.port, bus)
        self.nodes.append(node)
        return node

    def agree(self):
        def ready(node):
            known = node.admin.execute_command("CLUSTER", "NODES").decode()
            state = node.admin.execute_command("CLUSTER", "INFO")
            return b"cluster_state:ok" in state and all(other.id in known for other in self.nodes)

        eventually(lambda: all(map(ready, self.nodes)))

    def node_of(self, shard):
        slot = key_slot(ShardKeys(shard).feed.encode())
        ranges = self.nodes[0].admin.execute_command("CLUSTER", "SLOTS")
        (id,) = [master[2].decode() for first, last, master, *_ in ranges if first <= slot <= last]
        return next(node for node in self.nodes if node.id == id)

    def migrate(self, shard, target, between=lambda: None):
        """Move a shard's slot a few keys at a time, as `--cluster reshard` does."""
        slot, source = key_slot(ShardKeys(shard).feed.encode()), self.node_of(shard)
        target.admin.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.admin.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        while names := source.admin.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 10):
            source.admin.execute_command("MIGRATE", LOOPBACK, target.port, "", 0, 10000, "KEYS", *names)
            between()
        for node in dict.fromkeys((target, source, *self.nodes)):
            node.admin.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target.id)


class WorkerProcess(ExitStack):
    """`memfold worker`. `module` stands in for `memfold`, and its log is `<data>.log`."""

    def __init__(self, url, data, *words, module=("memfold",), environment=(), **settings):
        super().__init__()
        self.data, self.log = Path(data), Path(f"{data}.log")
        self._command = [sys.executable, "-m", *module, "worker", "--data", str(data), *words]
        paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), **dict(environment)}
        self._environment |= {f"MEMFOLD_{name.upper()}": str(v) for name, v in {"store": url, **settings}.items()}
        self.log.touch()
        self.callback(self.kill)
        self.start()

    def start(self):
        """Returns once the worker has its shards, or has been refused them."""
        before = self.log.stat().st_size
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self._environment, stdout=log, stderr=log)
        eventually(lambda: b"worker started" in self.log.read_bytes()[before:] or self.process.poll() is not None, 180)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)  # On a busy machine its other threads run on for a while.
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


class Proxy(ExitStack):
    """Stands where a service's address would: `target` is the port behind it, or None while there is none.

    `decide(chunk)` sees what a client sends. It may wait, and may return "request" to cut the connection halfway
    through the chunk, or "reply" to cut it once the server has answered.
    """

    def __init__(self, target):
        super().__init__()
        self.target, self.decide = target, lambda chunk: None
        self._listener, self._open = socket.create_server((LOOPBACK, 0), backlog=256), set()
        self.port, self._cuts = self._listener.getsockname()[1], 0
        self.url = f"redis://{LOOPBACK}:{self.port}"
        self.callback(self.point_at, None)
        self.callback(_shut, self._listener)
        threading.Thread(target=self._accept, daemon=True).start()

    def point_at(self, target):
        """It cuts the open connections. To leave them, as a change in DNS does, set `target`."""
        self.target = target
        self._cuts += 1
        _shut(*list(self._open))

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        doomed, ends, cuts = threading.Event(), [client], self._cuts

        def replies(server):
            with suppress(OSError):
                while (chunk := server.recv(1 << 16)) and not doomed.is_set():
                    client.sendall(chunk)
            _shut(client, server)

        with suppress(OSError):
            if target := self.target:
                ends.append(server := socket.create_connection((LOOPBACK, target)))
                self._open.update(ends)
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=replies, args=(server,), daemon=True).start()
                while self._cuts == cuts and (chunk := client.recv(1 << 16)):
                    if (cut := self.decide(chunk)) == "request":
                        server.sendall(chunk[: len(chunk) // 2])
                        break
                    if cut == "reply":
                        doomed.set()
                    server.sendall(chunk)
        _shut(*ends)
        self._open.difference_update(ends)


def _shut(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()
