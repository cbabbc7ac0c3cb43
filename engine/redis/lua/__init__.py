"""The Lua scripts. Each is one change of state in Redis."""

from hashlib import sha1
from importlib.resources import files


class Script:
    def __init__(self, name: str) -> None:
        self.source = files(__name__).joinpath(f"{name}.lua").read_bytes()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


APPEND = Script("append")
READ = Script("read")
ASK = Script("ask")
PASS_ON = Script("pass_on")
REPLY = Script("reply")
FETCH = Script("fetch")
SETTLE = Script("settle")
ACKNOWLEDGE = Script("acknowledge")
PUBLISH = Script("publish")
DROP = Script("drop")
CLAIM = Script("claim")
RELEASE = Script("release")
INTRODUCE = Script("introduce")
SCAN = Script("scan")
NAMES = Script("names")
MEASURE = Script("measure")
WAITING = Script("waiting")
ROSTER = Script("roster")
NOTIFY = Script("notify")
SPEND = Script("spend")
STRIP = Script("strip")
SET_FIELDS = Script("set_fields")
