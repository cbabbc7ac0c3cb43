"""The names of Redis keys. Users' names are hashed, so no name can reach another scope's keys."""

from memfold.engine.events import Scope, fingerprint

STORE = "memfold:store"
USAGE = "memfold:usage"
SEEN_BITS = 2**19


def shard_of(scope: Scope, shards: int) -> int:
    return int.from_bytes(fingerprint(scope.tenant, scope.name)) % shards


def tenant_tag(tenant: str) -> str:
    return fingerprint(tenant).hex()


def spending(tenant: str, day: str) -> str:
    return f"memfold:spent:{tenant_tag(tenant)}:{day}"


def seen_bits(prefix: str) -> list[int]:
    """Where a session or scope sits in its shard's Bloom filter, which tells an expired one from a new one."""
    number = int.from_bytes(fingerprint(prefix))
    return [(number >> shift) % SEEN_BITS for shift in (0, 20, 40)]


class ShardKeys:
    """All of a shard's keys share one Cluster hash tag."""

    def __init__(self, shard: int) -> None:
        self.prefix = f"memfold:{{{shard}}}:"
        self.feed = self.prefix + "feed"
        self.state = self.prefix + "state"
        self.seen = self.prefix + "seen"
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
