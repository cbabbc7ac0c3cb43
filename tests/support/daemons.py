"""The background processes of an embedded store."""

import psutil
import redis

from memfold.embedded.server import socket_path
from support import eventually


def server_id(folder):
    """The id of the server that this test's store started, or None."""
    try:
        with redis.Redis.from_url(f"unix://{socket_path(folder.resolve())}") as client:
            return client.info()["process_id"]
    except redis.ConnectionError:
        return None


def parent_of(process):
    return psutil.Process(process).ppid()


def daemon_of(folder):
    return psutil.Process(parent_of(server_id(folder)))


def wait_for_end(process):
    def ended():
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(ended, 90)
