"""What a daemon is told to run, and starting one."""

import json
import os
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from memfold.embedded.locks import RUNNING
from memfold.embedded.projects import is_user_store, user_settings
from memfold.embedded.server import find_server
from memfold.engine import errors, private
from memfold.engine.errors import StoreError
from memfold.engine.redis.connection import without_password
from memfold.engine.settings import Settings

LOG = "worker.log"

_LONGEST_START = 60
"""In seconds. It covers importing heavy projections and loading a full backlog from the AOF."""
_TO_REPORT = 10
"""A client waits this many seconds longer than the daemon allows itself, so that the log has the reason by then."""
_LOG_BYTES = 1024 * 1024
"""The log outlives a daemon, since it tells why that one stopped. One of this size is begun anew at the next start."""


class Order(Struct, frozen=True):
    """`path` is where projections are imported from. `endpoint` is OPENAI_BASE_URL with no password, or empty.

    `release` is `installed_release()`, as the daemon found it when it started.
    """

    settings: Settings
    path: tuple[str, ...] = ()
    endpoint: str = ""
    release: str = ""

    @classmethod
    def of_this_process(cls, settings: Settings, folder: Path) -> Self:
        """The user's store is started from any repository, whose code it must never import."""
        paths = [str(user_settings().parent)] if is_user_store(folder) else [*sys.path, "."]
        return cls(settings, tuple(os.path.abspath(path) for path in paths), _own_endpoint())

    @property
    def longest_start(self) -> float:
        return max(self.settings.timeout, _LONGEST_START)


def installed_release() -> str:
    """A hash of memfold's code as it is on disk now. The version would miss an install from a later commit."""
    checksum = 0
    for folder, folders, names in os.walk(Path(__file__).parents[1], followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".lua"))):
            with suppress(FileNotFoundError):  # An upgrade is under way.
                checksum = zlib.crc32(Path(folder, name).read_bytes(), checksum)
    return f"{checksum:08x}"


def is_outdated(order: Order) -> bool:
    """Whether its daemon runs other code than what is installed here."""
    return order.release != installed_release()


def _own_endpoint() -> str:
    return without_password(os.environ.get("OPENAI_BASE_URL", ""))


def last_order(folder: Path) -> Order | None:
    """The order of the daemon that runs in the folder, or that last did."""
    try:
        return msgspec.json.decode((folder / RUNNING).read_bytes(), type=Order)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def launch(folder: Path, order: Order) -> None:
    """Returns once the daemon is ready."""
    path, limit = folder / LOG, order.longest_start + _TO_REPORT
    command = [sys.executable, "-P", "-m", "memfold.embedded.daemon", str(folder), find_server()]
    with private.open_file(path, "a") as log:
        if log.tell() > _LOG_BYTES:
            log.truncate(0)
        try:
            reply = subprocess.run(
                command,
                input=msgspec.json.encode(order),
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(order),
                timeout=limit,
                start_new_session=True,
                check=False,
            ).stdout
        except subprocess.TimeoutExpired:
            reply = b""
    if not reply:
        raise StoreError(f"the store did not start; see {path}. If that shows a timeout, a longer `timeout` gives more")
    failure, message = json.loads(reply)
    if failure:
        raise errors.by_name(failure)(message)


def _environment(order: Order) -> dict[str, str]:
    """On another process's order, events must not go to this one's endpoint, nor this one's key to the other's."""
    environment = dict(os.environ)
    if order.endpoint != _own_endpoint():
        environment.pop("OPENAI_API_KEY", None)
        environment.pop("OPENAI_BASE_URL", None)
        if order.endpoint:
            environment["OPENAI_BASE_URL"] = order.endpoint
    return environment
