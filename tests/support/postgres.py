"""A real Postgres, and a real PgBouncer before it, on loopback. memfold's role is no superuser."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support import eventually
from support.processes import LOOPBACK, free_port

PASSWORD = "pw-7f3a9c"
_ACCOUNT = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
"""Neither program runs as root."""


def _program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    folders = [os.environ.get("PATH", ""), *map(str, debian), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed")


class _Service(ExitStack):
    def __init__(self):
        super().__init__()
        self._psycopg = pytest.importorskip("psycopg", reason="the extra `postgres` is not installed")
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="memfold-postgres-", dir="/tmp"))
        self.callback(shutil.rmtree, self.folder)
        if _ACCOUNT:
            shutil.chown(self.folder, _ACCOUNT["user"])
        self.log = self.folder / "log"

    def _spawn(self, *words):
        with self.log.open("ab") as log:
            return subprocess.Popen(list(map(str, words)), stdout=log, stderr=log, cwd=self.folder, **_ACCOUNT)

    def _wait_for(self, url):
        def answers():
            assert self.process.poll() is None, self.log.read_text()
            with suppress(self._psycopg.OperationalError), self._psycopg.connect(url):
                return True

        eventually(answers, 60)

    def url(self, database, port=None):
        """`port` is that of a proxy before it."""
        return f"postgresql://memfold:{PASSWORD}@{LOOPBACK}:{port or self.port}/{database}"


class Postgres(_Service):
    """Unless it is `durable`, it never syncs: it then survives being killed, but not its machine's end."""

    def __init__(self, *, durable=False, standby_of=None):
        initdb = Path(_program("initdb")).resolve()
        super().__init__()
        self._server, self.data, self._names = initdb.with_name("postgres"), self.folder / "data", itertools.count()
        self._options = [f"--listen_addresses={LOOPBACK}", f"--port={self.port}", f"--fsync={durable}"]
        access = ("--username=postgres", "--auth-local=trust", "--auth-host=scram-sha-256")
        if standby_of:
            source = ("--dbname", standby_of._admin_url(), "--write-recovery-conf", "--checkpoint=fast")
            made = self._spawn(initdb.with_name("pg_basebackup"), "--pgdata", self.data, *source, "--no-sync")
        else:
            made = self._spawn(initdb, self.data, *access, "--no-sync", "--encoding=UTF8", "--locale=C")
        assert made.wait() == 0, self.log.read_text()
        self.start()
        self.callback(self.kill)
        if not standby_of:
            self.admin(f"CREATE ROLE memfold LOGIN PASSWORD '{PASSWORD}'")

    def _admin_url(self, database="postgres"):
        return f"postgresql://postgres@/{database}?host={self.folder}&port={self.port}"

    def admin(self, sql, database="postgres"):
        """Run a statement as the superuser."""
        with self._psycopg.connect(self._admin_url(database), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def new_database(self):
        """Its URL."""
        name = f"test{next(self._names)}"
        self.admin(f"CREATE DATABASE {name} OWNER memfold")
        return self.url(name)

    def drop_database(self, url):
        self.admin(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self):
        self.process = self._spawn(self._server, "-D", self.data, "-k", self.folder, *self._options)
        self._wait_for(self._admin_url())

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def kill(self):
        """With no checkpoint, so that the next start is a recovery."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    def restart(self):
        self.kill()
        self.start()

    @contextmanager
    def paused(self):
        parent = psutil.Process(self.process.pid)
        parent.suspend()
        eventually(lambda: parent.status() == psutil.STATUS_STOPPED)
        children = parent.children()
        try:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
            yield
        finally:
            for each in (*children, parent):
                with suppress(psutil.NoSuchProcess):
                    each.resume()

    def hand_over(self, standby):
        """It refuses writes from now on, but keeps its connections. The standby is promoted once it has everything."""
        self.admin("ALTER SYSTEM SET default_transaction_read_only = on")
        self.admin("SELECT pg_reload_conf()")
        eventually(lambda: self.admin("SHOW transaction_read_only") == [("on",)])
        eventually(lambda: not self.admin("SELECT 1 FROM pg_stat_activity WHERE backend_xid IS NOT NULL"))
        ((end,),) = self.admin("SELECT pg_current_wal_flush_lsn()")
        eventually(lambda: standby.admin(f"SELECT pg_last_wal_replay_lsn() >= '{end}'") == [(True,)])
        standby.admin("SELECT pg_promote()")

    def remember(self):
        """Keep a copy of it as it is now, for `go_back`."""
        self.stop()
        assert self._spawn("cp", "-a", self.data, self.folder / "earlier").wait() == 0
        self.start()

    def go_back(self):
        """As in a failover to a replica that was behind."""
        self.kill()
        shutil.rmtree(self.data)
        (self.folder / "earlier").rename(self.data)
        self.start()


class PgBouncer(_Service):
    """In transaction mode. It resets a connection after each transaction, so whatever leans on a session fails."""

    def __init__(self, postgres):
        program = _program("pgbouncer")
        super().__init__()
        (self.folder / "users").write_text(f'"memfold" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={LOOPBACK} port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 4\n"
            "server_round_robin = 1\nserver_reset_query_always = 1\nserver_login_retry = 1\n"
        )
        self.process = self._spawn(program, "pgbouncer.ini")
        self.callback(self.process.wait)
        self.callback(self.process.kill)
        self._wait_for(self.url("postgres"))

    def before(self, url):
        """The URL of the same database through it."""
        return self.url(url.rpartition("/")[2])
