"""The names of Redis keys. Users' names are hashed, so no name can reach another scope's keys."""

from base64 import b64encode

from memfold.engine.events import Scope, fingerprint

STORE = "memfold:store"
USAGE = "memfold:usage"
ROSTER_BUCKETS = 1024
"""Each costs Redis about 80 bytes, and a look-up reads one: 9 KB of a roster of a million sessions."""


def shard_of(scope: Scope, shards: int) -> int:
    return int.from_bytes(fingerprint(scope.tenant, scope.name)) % shards


def tenant_tag(tenant: str) -> str:
    return fingerprint(tenant).hex()


def scope_tag(scope: Scope) -> str:
    return fingerprint(scope.tenant, scope.name).hex()


def spending(tenant: str, day: str) -> str:
    return f"memfold:spent:{tenant_tag(tenant)}:{day}"


def savings(shard: int, day: str) -> str:
    return f"memfold:spent:shard-{shard}:{day}"


def spending_tokens(counts: str) -> str:
    """Its Cluster hash tag is the whole name of the day's counts, which puts the two in one slot."""
    return f"memfold:counted:{{{counts}}}"


def roster_place(prefix: str) -> tuple[int, str]:
    """A session's or scope's bucket in its shard's roster, and its mark of 48 bits there.

    A mark ends in a space, so that a search cannot match across two of them.
    """
    hash = fingerprint(prefix)
    return int.from_bytes(hash[:2]) % ROSTER_BUCKETS, b64encode(hash[2:]).decode() + " "


class ShardKeys:
    """All of a shard's keys share one Cluster hash tag."""

    def __init__(self, shard: int) -> None:
        self.number = shard
        self.prefix = f"memfold:{{{shard}}}:"
        self.feed = self.prefix + "feed"
        self.newest = self.prefix + "newest"
        self.archived = self.prefix + "archived"
        self.state = self.prefix + "state"
        self.roster = self.prefix + "roster"
        self.owner = self.prefix + "owner"
        self.asks = self.prefix + "asks"
        self.hot_pattern = self.prefix + "[sc]:" + "?" * 24
        """Matches the state of each session and scope."""

    def reply(self, token: str) -> str:
        return f"{self.prefix}reply:{token}"

    def scope(self, scope: Scope) -> str:
        return f"{self.prefix}c:{fingerprint(scope.tenant, scope.name, size=12).hex()}"

    def session(self, scope: Scope, session: str) -> str:
        return f"{self.prefix}s:{fingerprint(scope.tenant, scope.name, session, size=12).hex()}"


def session_keys(prefix: str) -> list[str]:
    """A session's state and digests, its stream, its window of ids and its large bodies."""
    return [prefix, prefix + ":log", prefix + ":ids", prefix + ":bodies"]
