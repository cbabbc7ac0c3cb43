"""A real `memfold worker`: its read process, and several processes under one command."""

import re
import signal
from pathlib import Path

import psutil
import pytest
from support import conversation, eventually, run, user
from support.processes import WorkerProcess, free_port, get

from memfold import Memory, Projection, Unavailable


class Where(Projection):
    name = "where"

    def apply(self, fold, event):
        pass

    def query(self, view, freeze=False):
        if freeze:
            re.fullmatch("(a+)+b", "a" * 100)
        return psutil.Process().pid


def family(worker):
    return psutil.Process(worker.process.pid).children(recursive=True)


def ended(processes):
    return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)


@pytest.fixture
def agent(url):
    with Memory(url, shards=4, timeout=20) as memory:
        yield memory


@pytest.fixture
def start(url, tmp_path):
    paths = {"PYTHONPATH": str(Path(__file__).parents[1])}
    return lambda *words, **settings: WorkerProcess(
        url, tmp_path / "data", *words, environment=paths, shards=4, **settings
    )


def test_reads_run_in_another_process_and_an_erasure_closes_all_that_it_holds(agent, start, tmp_path):
    with start(projections="worker.test_processes:Where") as worker:
        (reads,) = family(worker)
        agent.session("secret").append(user("the canary sings"))
        agent.session("kept").append(user("the zebra grazes"))
        assert agent.query("where") == reads.pid
        assert agent.recall("canary")
        held = {Path(file.path).name: file.mode for file in reads.open_files() if file.path.endswith(".db")}
        assert held == {"archive.db": "r", "views.db": "r", "view-where.db": "r"}

        assert "files" in agent.forget(session="secret").checked
        assert not [file for file in reads.open_files() if ".db" in file.path]
        assert not agent.recall("canary") and agent.recall("zebra")
        assert worker.stop() == 0 and ended([reads])
    assert not [path for path in (tmp_path / "data").glob("*/*") if b"canary" in path.read_bytes()]


def test_reads_follow_a_rebuild(agent, start, url):
    with start():
        agent.session("s").append(user("the canary sings"))
        assert agent.recall("canary")
        run("rebuild", store=url)
        agent.session("s").append(user("the zebra grazes"))
        assert agent.recall("zebra") and agent.recall("canary")


def test_a_worker_ends_with_its_read_process_and_says_why(start):
    with start() as worker:
        family(worker)[0].kill()
        assert worker.process.wait(30) == 1
        assert "read process has ended" in worker.log.read_text()


@pytest.mark.slow
def test_a_query_that_freezes_the_read_process_ends_the_worker(start, url):
    with start(projections="worker.test_processes:Where") as worker, Memory(url, timeout=1) as hasty:
        with pytest.raises(Unavailable):
            hasty.query("where", freeze=True)
        assert worker.process.wait(300) == 1


def test_several_processes_share_the_shards_and_stop_together(agent, start, client, url):
    port = free_port()
    with start("--processes", "2", metrics_port=port) as worker:
        eventually(lambda: worker.log.read_text().count("worker started") == 2)
        for name in "abcdefgh":
            agent.scoped(name).session("s").extend([*conversation(2), user(f"my locker is {name}{name}7")])
        assert all(agent.scoped(name).recall(f"{name}{name}7") for name in "abcdefgh")
        owners = [client.get(f"memfold:{{{number}}}:owner") for number in range(4)]
        assert owners[0] == owners[2] != owners[1] == owners[3]
        assert all("memfold_shards_owned 2.0" in get(port + number, "/metrics")[1] for number in range(2))
        run("verify", store=url)
        processes = family(worker)
        assert worker.stop() == 0 and len(processes) == 4 and ended(processes)
    assert not client.keys("*:owner")


@pytest.mark.parametrize("victim", ["the command", "a child"])
def test_no_process_outlives_one_that_is_killed(start, victim):
    with start("--processes", "2") as worker:
        eventually(lambda: worker.log.read_text().count("worker started") == 2)
        first, processes = psutil.Process(worker.process.pid), family(worker)
        (first if victim == "the command" else first.children()[0]).send_signal(signal.SIGKILL)
        eventually(lambda: ended(processes))
        assert worker.process.wait(30) != 0
