"""What `memfold doctor` looks at, and how to mend each finding."""

import statistics
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, Literal

from msgspec import Struct
from redis.exceptions import RedisError
from rich.filesize import decimal

from memfold.client.store import Store
from memfold.embedded.client import runs_other_code
from memfold.engine.errors import StoreError, Unavailable
from memfold.engine.events import Scope
from memfold.engine.redis import keys
from memfold.engine.redis.connection import Connection
from memfold.engine.settings import MIB
from memfold.projections import questions

_SLOW_MILLISECONDS = 5
_DATABASE_SECONDS = 15
"""A worker gives Postgres ten."""
_SCANNED = 50_000
_BEHIND_SECONDS, _BEHIND_EVENTS = 60, 10_000
_LEAST_FREE = 256 * MIB
_RECENT = timedelta(days=1)
"""For so long a takeover or a loss is worth a warning. `memfold status` lists them for longer."""
_LOSSES = ("archive_behind", "gap")
"""The incidents in which something was certainly lost."""
_MANY_SESSIONS, _SESSIONS_A_FACT = 20, 10
_NAME_A_MODEL = (
    'name a model, which finds the facts and decisions that come up during work: model = "claude-code" or "codex" in '
    "memfold.toml needs no key; see docs/models.md. Or state facts with `memfold remember`"
)
_STATE_FACTS = (
    "a model reads only what was logged since it was named; if that is much, try a more capable one. "
    "Or state facts with `memfold remember`"
)
_PROBE_SECONDS = 130
"""A worker gives its model up to two minutes, and then tries its embedder."""
_ADDRESS = "check OPENAI_BASE_URL, OPENAI_API_KEY and the model's name where the worker runs"
_MODEL_REMEDIES = {
    "out of credit": "add credit at the provider",
    "timed out": "use a faster model, or lower its reasoning in model_extra",
    "too long": "give the model a larger context window, as with OLLAMA_CONTEXT_LENGTH or llama-server's -c",
    "cut off": "lower the model's reasoning or raise its max_tokens in model_extra, or use another model",
    "HTTP 400 (": "change in model_extra the field that the endpoint names, or check the model's name",
    "HTTP 422": "change in model_extra the field that the endpoint names",
    "HTTP 429": "wait, or raise the rate limit at the provider",
    "HTTP 5": "try again, or see the server's log",
    "the provider broke off": "try again, or see the server's log",
    "the client": "as the worker's user, check that this client is installed, up to date, signed in and answers",
    "HTTP": _ADDRESS,
    "the endpoint": _ADDRESS,
    "the reply is not": _ADDRESS,
}
"""By how the reason begins. Any other is the guard's."""
_WEAK_MODEL = "chunks would be degraded like this one; use a more capable model, or check your chunk_prompt"


class Finding(Struct, frozen=True):
    """A failure can lose events or stops work now. A warning is a risk, or needs attention in time."""

    check: str
    level: Literal["ok", "warning", "failure"]
    found: str
    mend: str = ""


def examine(store: Store, redis: Connection) -> Iterator[Finding]:
    if store.embedded and runs_other_code(store.embedded.folder):
        mend = "close what has it open, such as an agent's session from before the upgrade, and run `memfold stop`"
        yield Finding("daemon", "warning", "it runs another release of memfold than this one", mend)
    client = redis.client
    nodes = {n.name: client.get_redis_connection(n) for n in client.get_primaries()} if redis.cluster else {"": client}
    for name, node in nodes.items():
        try:
            for each in (*of_server(node.info(), embedded=bool(store.embedded)), _latency(node), _expiry(node)):
                yield Finding(each.check, each.level, f"{name}: {each.found}" if name else each.found, each.mend)
        except RedisError as error:
            yield Finding("redis", "failure", f"{name or redis.name}: {error}", "allow INFO, PING, SCAN and TTL")
    status = redis.run(store.status())
    yield from of_shards(status)
    if shared := [shard for shard in status["shards"] if "archive" in shard]:
        yield from _of_owners(shared)
        yield from _ask_about_database(store, redis, shared)
    # Each worker has its own settings and keys, so each is asked.
    tried: list[str] = []
    for number in {shard["worker"]: shard["shard"] for shard in status["shards"] if shard["worker"]}.values():
        try:
            asked = store.ask(number, Scope("", ""), questions.Probe(), _PROBE_SECONDS)
            tried += (failures := redis.run(asked))
            yield from _of_models(failures)
        except Unavailable as error:
            yield Finding("model", "failure", str(error), "see the worker's log")
    yield from _of_facts(status["shards"], with_model=any(name.startswith("model ") for name in tried))


def _of_facts(shards: list[dict[str, Any]], *, with_model: bool) -> Iterator[Finding]:
    sessions, facts = (sum(shard.get(name, 0) for shard in shards) for name in ("sessions", "facts"))
    if sessions >= _MANY_SESSIONS and facts * _SESSIONS_A_FACT < sessions:
        found = f"{sessions:,} sessions have given {facts:,} {'fact' if facts == 1 else 'facts'}"
        yield Finding("facts", "warning", found, _STATE_FACTS if with_model else _NAME_A_MODEL)


def of_server(info: dict[str, Any], *, embedded: bool = False) -> Iterator[Finding]:
    """An older server than 7.0 is refused on connecting."""
    valkey = info.get("valkey_version")
    yield Finding("version", "ok", f"Valkey {valkey}" if valkey else f"Redis {info['redis_version']}")
    used, most, policy = info["used_memory"], info.get("maxmemory", 0), info.get("maxmemory_policy", "unknown")
    if not most and not embedded:
        mend = "set maxmemory, so that a backlog makes appends fail and does not get Redis killed"
        yield Finding("memory", "warning", f"{decimal(used)} used, and no maxmemory", mend)
    elif most and used > 0.8 * most:
        mend = "raise maxmemory, or lower stream_ttl or stream_bytes"
        yield Finding("memory", "failure" if used > 0.98 * most else "warning", f"{used / most:.0%} of maxmemory", mend)
    else:
        yield Finding("memory", "ok", f"{decimal(used)} used" + (f" of {decimal(most)}" if most else ""))
    if policy == "noeviction" or policy.startswith("volatile-"):
        yield Finding("eviction", "ok", policy)
    else:
        mend = "set maxmemory-policy to noeviction or volatile-lru"
        yield Finding("eviction", "failure", f"{policy} can evict events that are not yet archived", mend)
    if not info.get("aof_enabled"):
        found = "no AOF: a restart of Redis loses what is not yet archived"
        yield Finding("persistence", "warning", found, "set appendonly yes")
    elif "err" in (info.get("aof_last_write_status"), info.get("aof_last_bgrewrite_status")):
        yield Finding("persistence", "failure", "Redis cannot write its AOF", "free space on its disk; see its log")
    else:
        yield Finding("persistence", "ok", "AOF is on")


def _latency(node: Any) -> Finding:
    def ping() -> float:
        started = time.perf_counter()
        node.ping()
        return (time.perf_counter() - started) * 1000

    median = statistics.median(ping() for _ in range(21))
    if median > _SLOW_MILLISECONDS:
        mend = "run agents and workers nearer to Redis, or look at its SLOWLOG"
        return Finding("latency", "warning", f"{median:.1f} ms a round trip, which every append pays", mend)
    return Finding("latency", "ok", f"{median:.2f} ms a round trip")


def _expiry(node: Any) -> Finding:
    """A shard's own keys never expire, and neither does a session that has events to archive."""
    names = [name.decode(errors="replace") for name in islice(node.scan_iter("memfold:*", count=1000), _SCANNED)]
    pipeline = node.pipeline(transaction=False)
    for name in (passing := [name for name in names if ":s:" in name or ":c:" in name or _is_daily(name)]):
        pipeline.ttl(name)
    stuck = []
    for name, ttl in zip(passing, pipeline.execute(), strict=True):
        if ttl == -1:
            last, archived = node.hmget(":".join(name.split(":")[:4]), "last", "archived")
            if last == archived and node.ttl(name) == -1:
                stuck.append(name)
    if stuck:
        found = f"{len(stuck):,} archived keys have no TTL, such as {stuck[0]}"
        return Finding("ttl", "warning", found, "give them one with EXPIRE; an expired session comes back when used")
    return Finding("ttl", "ok", f"{len(names):,} keys looked at")


def _is_daily(name: str) -> bool:
    return name.startswith(keys.spending("", "").rsplit(":", 2)[0])


def _is_recent(moment: str) -> bool:
    return datetime.now(UTC) - datetime.fromisoformat(moment) < _RECENT


def _of_owners(shards: list[dict[str, Any]]) -> Iterator[Finding]:
    """`shards` are those whose archive is in Postgres."""
    if alone := [shard["shard"] for shard in shards if not shard["successors"]]:
        found = f"no other worker could take over shards {','.join(map(str, alone))}"
        yield Finding("owners", "warning", found, "start another `memfold worker` that may own them")
    else:
        yield Finding("owners", "ok", "each shard has another worker that could take it over")
    if taken := [shard for shard in shards if shard["taken_over"] and _is_recent(shard["owned_since"])]:
        numbers, last = ",".join(str(shard["shard"]) for shard in taken), max(s["owned_since"] for s in taken)
        found = f"shards {numbers} were taken from a worker that stopped answering, last at {last[:19]}Z"
        yield Finding("takeovers", "warning", found, "see that worker's log; raise `lease` if it was only slow")


def _ask_about_database(store: Store, redis: Connection, shards: list[dict[str, Any]]) -> Iterator[Finding]:
    """Only the workers have its URL."""
    errors = {f"{shard['owner']}: {shard['archive_error']}" for shard in shards if shard["archive_error"]}
    if well := [shard["shard"] for shard in shards if not shard["archive_error"]]:
        try:
            asked = store.ask(well[0], Scope("", ""), questions.Database(), _DATABASE_SECONDS)
            yield from of_database(redis.run(asked))
        except (Unavailable, StoreError) as error:
            errors.add(str(error))
    for found in sorted(errors):
        yield Finding("database", "failure", found, "see Postgres's log. Appends wait in Redis until it is back")


def of_database(found: dict[str, Any]) -> Iterator[Finding]:
    milliseconds, used, most = found["milliseconds"], found["connections"], found["most_connections"]
    held = f"Postgres {found['version']} at {found['name']} holds {decimal(found['bytes'])}"
    yield Finding("database", "ok", f"{held}, {milliseconds:.2f} ms a round trip from a worker")
    if milliseconds > _SLOW_MILLISECONDS:
        yield Finding("database", "warning", "recall waits for several round trips", "run the workers nearer to it")
    if not found["fsync"] and not found.get("safekeepers"):
        yield Finding("database", "failure", "fsync is off: a power cut can destroy the archive", "set fsync = on")
    if found["replicas"] and not found["synchronous"]:
        risk = "no replica is synchronous: a failover loses the newest events, which Redis has already trimmed"
        yield Finding("database", "warning", risk, "set synchronous_standby_names, and synchronous_commit = on")
    if not found["autovacuum"]:
        risk = "autovacuum is off: the tables only grow, and erased rows stay in their files"
        yield Finding("database", "warning", risk, "set autovacuum = on")
    for slot in found["idle_slots"]:
        risk = f"nothing reads the replication slot {slot!r}: it keeps the WAL, with what was erased"
        yield Finding("database", "warning", risk, "start its reader, or drop it with pg_drop_replication_slot")
    if used > 0.8 * most:
        mend = "raise max_connections, or put PgBouncer before it"
        yield Finding("database", "warning", f"{used:,} of {most:,} connections are in use", mend)


def of_shards(status: dict[str, Any]) -> Iterator[Finding]:
    shards = status["shards"]
    if unowned := ",".join(map(str, status["unowned"])):
        mend = f"start `memfold worker --data DIR --shards {unowned}`, or one with `--archive` if that is in Postgres"
        yield Finding("workers", "failure", f"no worker answers for shards {unowned}", mend)
    else:
        yield Finding("workers", "ok", f"all {len(shards)} shards have one")
    troubles = [finding for shard in shards for finding in _of_shard(shard)]
    free = [shard["disk_free_bytes"] for shard in shards if "disk_free_bytes" in shard]
    waiting = sum(shard["unarchived_appends"] for shard in shards)
    fine = {"disk": f"{decimal(min(free))} free" if free else "no archive seen", "lag": f"{waiting:,} appends waiting"}
    yield from (Finding(check, "ok", text) for check, text in fine.items() if all(t.check != check for t in troubles))
    yield from dict.fromkeys(troubles)


def _of_shard(shard: dict[str, Any]) -> Iterator[Finding]:
    name, groups = f"shard {shard['shard']}", shard.get("groups", {})
    if "disk_free_bytes" in shard:
        # Erasure and rebuilds write a second copy of a shard's files.
        in_folder = shard["view_bytes"] + (0 if "archive" in shard else shard["archive_bytes"])
        free, needed = shard["disk_free_bytes"], 2 * in_folder + _LEAST_FREE
        if free < needed:
            found = f"{name} has {decimal(free)} free, and should have {decimal(needed)}"
            level: Literal["warning", "failure"] = "failure" if free < _LEAST_FREE / 8 else "warning"
            yield Finding("disk", level, found, "free some space, set retention_days, or move the shard")
    if (age := shard["backlog_seconds"]) > _BEHIND_SECONDS:
        found = f"{name} has appends that have waited {age:,.0f} s for the archive"
        yield Finding("lag", "failure", found, "see the worker's log, or spread the shards over more workers")
    if behind := [group for group, each in groups.items() if each["lag"] > _BEHIND_EVENTS]:
        found = f"{name}: {behind[0]} is {groups[behind[0]]['lag']:,} events behind"
        yield Finding("lag", "warning", found, "wait if it is being rebuilt; otherwise see the worker's log")
    if parked := sum(each["dead_letters"] for each in groups.values()):
        mend = "`memfold status` lists them; mend the projection, then run `memfold rebuild`"
        yield Finding("dead letters", "warning", f"{name} has {parked:,}", mend)
    if losses := [each for each in shard.get("incidents", ()) if each["kind"] in _LOSSES and _is_recent(each["at"])]:
        found = f"{name} had {losses[0]['kind']} at {losses[0]['at'][:19]}Z: {losses[0]['detail']}"
        yield Finding("losses", "warning", found, "append or erase again what was lost; see docs/faults.md")
    if shard.get("erasure_pending"):
        yield Finding("erasure", "warning", f"{name} has not finished one", "close whatever is reading its files")
    if shard.get("degraded"):
        yield Finding("summaries", "warning", f"{name} has {shard['degraded']:,} degraded", "run `memfold retry`")
    for tenant in shard.get("full", ()):
        found = f"tenant {tenant!r} is at its archive_bytes quota, and its appends are refused"
        yield Finding("quota", "warning", found, "raise the quota, or forget something")
    for tenant, why in shard.get("paused", {}).items():
        found = f"model work of {tenant!r} is paused: {why}"
        yield Finding("model", "warning", found, "it goes on by itself once the cause is gone")


def _of_models(failures: dict[str, str]) -> Iterator[Finding]:
    if not failures:
        yield Finding("model", "ok", "none is set, so summaries are extractive")
    for model, why in failures.items():
        summarises = model.startswith("model ")
        if why:
            remedies = (remedy for start, remedy in _MODEL_REMEDIES.items() if why.startswith(start))
            yield Finding(
                "model", "failure", f"{model}: {why}", next(remedies, _WEAK_MODEL if summarises else _ADDRESS)
            )
        else:
            yield Finding("model", "ok", f"{model} answers" + (" with a sound summary" if summarises else ""))
