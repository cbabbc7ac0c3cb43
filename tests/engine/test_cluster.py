"""Scaling out: a real Cluster, several workers, TLS, passwords and ACL users."""

import asyncio
import json
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from support import RunningWorker, eventually, run, user
from support.processes import LOOPBACK, Cluster, Node, WorkerProcess

from memfold import AsyncMemory, Memory, StoreError, Unavailable
from memfold.engine.events import Scope
from memfold.engine.redis import keys

SHARDS = 4
SCOPES = {keys.shard_of(Scope("default", f"scope-{n}"), SHARDS): f"scope-{n}" for n in range(40)}
PASSWORD = "hunter2"
# The least that docs/deploying.md asks for.
RULES = ["~memfold:*", "+@all", "-@dangerous"]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("making a certificate needs openssl")
    folder = tmp_path_factory.mktemp("tls")
    words = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -keyout key.pem -out cert.pem"
    address = ["-addext", f"subjectAltName=IP:{LOOPBACK}"]
    subprocess.run(["openssl", *words.split(), *address], cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


def tls_options(certificate):
    files = {"cert": certificate, "ca-cert": certificate, "key": certificate.with_name("key.pem")}
    return [word for name, path in files.items() for word in (f"--tls-{name}-file", path)]


def started(kind, *options, **keywords):
    try:
        return kind(*options, **keywords)
    except StoreError:
        if keywords.get("tls"):
            kind().close()
            pytest.skip("this server was built without TLS")
        raise


@pytest.fixture(scope="module")
def masters(certificate):
    """Every test of the Cluster goes through TLS, as an ACL user who may use only memfold's keys."""
    options = [
        *tls_options(certificate),
        "--tls-auth-clients",
        "no",
        "--tls-cluster",
        "yes",
        "--tls-replication",
        "yes",
    ]
    options += ["--masterauth", "admin", "--repl-diskless-sync-delay", 0]
    options += ["--user", "agents", "on", f">{PASSWORD}", *RULES]
    with started(Cluster, *options, password="admin", tls=True) as cluster:
        cluster.url = f"rediss://agents:{PASSWORD}@{LOOPBACK}:{cluster.nodes[0].port}?ssl_ca_certs={certificate}"
        yield cluster


@pytest.fixture
def cluster(masters, tmp_path):
    for node in masters.nodes:
        if node.admin.role()[0] == b"master":
            node.admin.execute_command("CLIENT KILL TYPE normal")
            node.admin.flushall()
    with ExitStack() as stack:

        def start(folder, *numbers):
            worker = RunningWorker(masters.url, tmp_path / folder, numbers=numbers, shards=SHARDS)
            stack.callback(worker.stop)
            return worker

        masters.start_worker = start
        masters.memory = stack.enter_context(Memory(masters.url, shards=SHARDS, timeout=20))
        yield masters


def write(memory, name):
    for scope in SCOPES.values():
        memory.scoped(scope).session("s").append(user(f"{name} for {scope}"), id=name)


def histories(memory):
    return [[event.id for event in memory.scoped(scope).session("s").events()] for scope in SCOPES.values()]


def test_two_workers_share_a_cluster(cluster, tmp_path):
    memory = cluster.memory
    assert len({cluster.node_of(shard) for shard in SCOPES}) > 1
    cluster.start_worker("a", 0, 1)
    cluster.start_worker("b", 2, 3)
    write(memory, "parcel")
    memory.sync()
    assert memory.scopes() == sorted(SCOPES.values())
    for scope in SCOPES.values():
        assert memory.scoped(scope).session("s").context().messages[-1] == user(f"parcel for {scope}")
        assert scope in memory.scoped(scope).recall("parcel")[0].text
    assert sorted(path.name for path in (tmp_path / "b").glob("shard-*")) == ["shard-02", "shard-03"]
    assert memory.scoped(SCOPES[3]).forget(scope=True).removed["events"] == 1
    for command in ("verify", "rebuild", "status"):
        assert PASSWORD not in run(command, store=cluster.url).output


def test_the_async_client_works_on_a_cluster(cluster):
    cluster.start_worker("a", *range(SHARDS))

    async def agent(memory):
        await memory.session("s").append(user("the parcel is late"))
        return len(await memory.recall("parcel", kind="event")), (await memory.session("s").context()).messages[-1]

    async def main():
        async with AsyncMemory(cluster.url, timeout=20) as memory:
            return await asyncio.gather(*(agent(memory.scoped(scope)) for scope in SCOPES.values()))

    assert asyncio.run(main()) == [(1, user("the parcel is late"))] * SHARDS


def test_shards_with_no_worker_or_two_are_reported(cluster):
    cluster.start_worker("a", 0, 1)
    write(cluster.memory, "one")
    assert json.loads(run("status", "--json", store=cluster.url).output)["unowned"] == [2, 3]
    with pytest.raises(Unavailable, match="none is running"):
        cluster.memory.scoped(SCOPES[2]).recall("one")
    with pytest.raises(StoreError, match="another worker owns shard 1"):
        cluster.start_worker("b", 2, 1)
    assert "No worker for shards 2, 3" in run("status", store=cluster.url).output
    eventually(lambda: "Shard 1: second_worker" in run("status", store=cluster.url).output)


def test_moving_a_shard_is_stop_copy_start(cluster, tmp_path):
    memory, workers = cluster.memory, [cluster.start_worker("a", 0, 1), cluster.start_worker("b", 2, 3)]
    write(memory, "before")
    memory.sync()
    for worker in workers:
        worker.stop()
    write(memory, "during")
    with pytest.raises(StoreError, match="shard-01 does not hold the archive"):
        cluster.start_worker("b", 1, 2, 3)
    shutil.copytree(tmp_path / "a" / "shard-01", tmp_path / "b" / "shard-01")
    cluster.start_worker("a", 0)
    cluster.start_worker("b", 1, 2, 3)
    write(memory, "after")
    assert histories(memory) == [["before", "during", "after"]] * SHARDS
    run("verify", store=cluster.url)
    assert not any(
        shard["incidents"] for shard in json.loads(run("status", "--json", store=cluster.url).output)["shards"]
    )


def test_clients_and_workers_follow_a_cluster_failover(cluster):
    cluster.start_worker("a", *range(SHARDS))
    master, replica = cluster.node_of(0), cluster.add()
    cluster.agree()
    replica.admin.execute_command("CLUSTER", "REPLICATE", master.id)
    write(cluster.memory, "before")
    cluster.memory.sync()
    eventually(lambda: replica.admin.info("replication")["master_link_status"] == "up")
    replica.admin.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
    eventually(lambda: master.admin.role()[0] == b"slave")
    write(cluster.memory, "after")
    assert histories(cluster.memory) == [["before", "after"]] * SHARDS


def test_tls_checks_the_server_and_can_show_a_client_certificate(certificate):
    with started(Node, *tls_options(certificate), tls=True) as node:
        url = f"rediss://{LOOPBACK}:{node.port}"
        with pytest.raises(Unavailable, match="certificate verify failed"):
            Memory(url, buffer=0)
        with pytest.raises(Unavailable):
            Memory(f"{url}?ssl_ca_certs={certificate}", buffer=0)
        own = f"ssl_certfile={certificate}&ssl_keyfile={certificate.with_name('key.pem')}"
        with Memory(f"{url}?ssl_ca_certs={certificate}&{own}") as memory:
            assert not memory.session("s").append(user("hi")).duplicate


def test_no_password_is_printed(tmp_path):
    with Node(password=f"{PASSWORD}/@#") as node:
        place, said = f"{LOOPBACK}:{node.port}", []
        right = f"redis://:{PASSWORD}%2F%40%23@{place}"
        node.admin.execute_command("ACL", "SETUSER", "other", "on", f">{PASSWORD}", "~other:*", "+@all")
        for url in (f"redis://:{PASSWORD}@{place}", f"redis://{place}", f"redis://other:{PASSWORD}@{place}"):
            with pytest.raises(StoreError, match="refused the user or password") as caught:
                Memory(url)
            said += [repr(caught.value), run("status", store=url, code=1).output]
        with WorkerProcess(right, tmp_path / "data", shards=1) as worker, Memory(right) as memory:
            memory.session("s").append(user("hi"))
            said += [repr(memory), repr(memory.stats()), run("status", "--json", store=right).output]
            node.kill()
            eventually(lambda: "step failed" in worker.log.read_text())
            with pytest.raises(Unavailable) as caught:
                memory.session("s").append(user("hi"))
            assert worker.stop() == 0
        files = [path.read_bytes().decode("latin-1") for path in tmp_path.rglob("*") if path.is_file()]
        assert not [text for text in (*said, repr(caught.value), *files) if PASSWORD in text]
