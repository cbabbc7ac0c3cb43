"""A real server for each test process, and workers on it. Only the model's endpoint and the clock are fakes."""

import gc
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis
import structlog
from hypothesis import settings as hypothesis_settings
from support import Clock, RunningWorker
from support.model import FakeModel
from support.outages import Site
from support.postgres import PgBouncer, Postgres

from memfold import Memory
from memfold.embedded.projects import user_store
from memfold.embedded.server import Server, find_server
from memfold.engine.settings import CLIENT_SETTINGS

# The tests start hundreds of Python processes. With no bytecode kept, each would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis_settings.load_profile("seeded")
# A worker in this process must not write into the output of a command that a test is running.
structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The frameworks that tests import make about a million lasting objects, which no garbage collection need visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the developer's settings or keys, or writes into the checkout."""
    for name in [name for name in os.environ if name.startswith(("MEMFOLD_", "OPENAI_")) and "TEST" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.chdir(tmp_path)
    if user_store().exists():  # A command with no --store would find it.
        monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
        monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(scope="session")
def server():
    folder = Path(tempfile.mkdtemp(prefix="memfold-test-", dir="/tmp"))
    running = Server(find_server(), folder, folder / "redis.sock")
    yield f"unix://{folder / 'redis.sock'}"
    running.stop()
    shutil.rmtree(folder)


@pytest.fixture
def url(server):
    """An empty Redis."""
    with redis.Redis.from_url(server) as client:
        client.execute_command("CLIENT KILL TYPE normal")
        client.flushall()
    return server


@pytest.fixture
def client(url):
    with redis.Redis.from_url(url) as client:
        yield client


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with PgBouncer(postgres) as running:
        yield running


@pytest.fixture
def archive_url(postgres):
    """An empty database."""
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def site(tmp_path):
    """A server of the test's own, to kill and start again, and its worker."""
    with Site(tmp_path / "data") as running:
        yield running


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def start_worker(url, tmp_path, clock):
    """Starts a worker in this process, with the given settings. Its folder is `tmp_path / "data"`."""
    with ExitStack() as stack:

        def start(data=None, **settings):
            worker = RunningWorker(url, data or tmp_path / "data", clock, **{"shards": 2, **settings})
            stack.callback(worker.stop)
            return worker

        yield start


@pytest.fixture
def open_memory(url, start_worker):
    """Starts a worker and opens a Memory, giving each the settings that it takes. The worker is `memory.worker`."""
    with ExitStack() as stack:

        def open_(**settings):
            worker = start_worker(**{name: value for name, value in settings.items() if name != "timeout"})
            own = {name: value for name, value in settings.items() if name in CLIENT_SETTINGS}
            memory = stack.enter_context(Memory(url, **{"timeout": 20, **own}))
            memory.worker = worker
            return memory

        yield open_


@pytest.fixture
def agent(url):
    """A memory with no worker yet."""
    with Memory(url, shards=2, timeout=20) as memory:
        yield memory


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture
def model(monkeypatch):
    """An OpenAI-compatible endpoint on loopback, which OPENAI_BASE_URL points at."""
    with FakeModel() as fake:
        monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
        yield fake
