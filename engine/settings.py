"""Settings: from arguments, then MEMFOLD_* variables, then memfold.toml."""

import json
import os
import re
import tomllib
import warnings
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from memfold.engine.errors import InvalidInput
from memfold.engine.times import zone

KIB = 1024
MIB = 1024 * KIB
Count = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(gt=0, le=1e9)]
Price = Annotated[float, Meta(ge=0)]
Ceiling = Annotated[int, Meta(ge=100, le=2000)]


class Lifetimes(Struct, frozen=True, forbid_unknown_fields=True):
    """In days of log time."""

    session: Amount = 21
    day: Amount = 90
    week: Amount = 365
    fact: Amount = 90
    decision: Amount = 90
    preference: Amount = 180
    rule: Amount = 365
    message: Amount = 90
    tool_output: Amount = 7


class Ceilings(Struct, frozen=True, forbid_unknown_fields=True):
    """In tokens."""

    chunk: Ceiling = 600
    session: Ceiling = 900
    day: Ceiling = 900
    week: Ceiling = 1400
    project: Ceiling = 2000


class Quota(Struct, frozen=True, forbid_unknown_fields=True):
    """What one tenant may use. None is no limit."""

    backlog_bytes: Count | None = None
    archive_bytes: Count | None = None
    facts: Count | None = None
    daily_embeddings: Count | None = None
    daily_model_tokens: Count | None = 5_000_000


class Policy(Struct, frozen=True, kw_only=True):
    """The settings that decide what a view holds. The worker logs each change, so a rebuild meets it too."""

    timezone: str = "UTC"
    redact: Literal["views", "all", "off"] = "views"
    redact_patterns: tuple[str, ...] = ()
    stream_events: Annotated[int, Meta(ge=10)] = 500
    stream_bytes: Annotated[int, Meta(ge=32 * KIB)] = 512 * KIB
    stream_max_age: Amount = 3 * 86400
    inline_bytes: Annotated[int, Meta(ge=KIB)] = 8 * KIB
    chunk_tokens: Annotated[int, Meta(ge=100)] = 16_000
    chunk_idle: Amount = 1800
    model: str | None = None
    chunk_prompt: str | None = None
    rollup_prompt: str | None = None
    ceilings: Ceilings = field(default_factory=Ceilings)
    lifetimes: Lifetimes = field(default_factory=Lifetimes)
    vector_importance: Annotated[float, Meta(ge=0, le=1)] = 0.55
    embed_messages: bool = False


class Settings(Policy, frozen=True, kw_only=True, forbid_unknown_fields=True):
    store: str = ".memfold"
    tenant: str = "default"
    scope: str = "default"
    timeout: Amount = 5
    shards: Annotated[int, Meta(ge=1, le=256)] = 16
    event_bytes: Annotated[int, Meta(ge=KIB, le=256 * MIB)] = 16 * MIB
    event_depth: Annotated[int, Meta(ge=4, le=200)] = 64
    # Room for a listing of 20,000 rows of ten fields. Each value costs the worker a few microseconds.
    event_values: Count = 250_000
    image_tokens: Count | None = None
    dedup_window: Count = 1000
    backlog_bytes: Count = 256 * MIB
    stream_ttl: Amount = 6 * 3600
    body_ttl: Amount = 3600
    retention_days: Amount | None = None
    rewrite_aof: bool = False
    projections: tuple[str, ...] = ()
    embedding_model: str | None = None
    model_timeout: Amount = 120
    model_concurrency: Count = 4
    model_attempts: Count = 3
    model_backoff: Amount = 1
    input_price: Price = 0
    output_price: Price = 0
    embedding_price: Price = 0
    quota: Quota = field(default_factory=Quota)
    tenant_quotas: dict[str, Quota] = {}
    metrics_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    metrics_host: str = "127.0.0.1"

    @property
    def policy(self) -> Policy:
        return Policy(**{name: getattr(self, name) for name in Policy.__struct_fields__})

    def quota_of(self, tenant: str) -> Quota:
        return self.tenant_quotas.get(tenant, self.quota)


CLIENT_SETTINGS = frozenset(
    {"store", "tenant", "scope", "timeout", "shards", "dedup_window", "backlog_bytes"}
    | {"event_bytes", "event_depth", "event_values"}
    | {"redact", "redact_patterns", "image_tokens"}
)
"""What an agent's process decides. The worker decides the rest."""

_TABLES = {"ceilings", "lifetimes", "quota", "tenant_quotas"}
_LISTS = {"redact_patterns", "projections"}


def load(**arguments: Any) -> Settings:
    values = _from_file(Path(os.environ.get("MEMFOLD_CONFIG") or "memfold.toml"))
    for source in (_from_environment(), arguments):
        for name, value in source.items():
            merge = isinstance(value, dict) and isinstance(values.get(name), dict)
            values[name] = values[name] | value if merge else value
    return parse(values)


def parse(values: dict[str, Any]) -> Settings:
    for name in values.keys() - Settings.__struct_fields__:
        near = get_close_matches(name, Settings.__struct_fields__, 1)
        raise InvalidInput(f"there is no setting {name!r}" + (f"; did you mean {near[0]!r}?" if near else ""))
    if isinstance(values.get("redact"), str):
        values = values | {"redact": values["redact"].strip().lower()}
    if isinstance(common := values.get("quota"), dict) and isinstance(own := values.get("tenant_quotas"), dict):
        values = values | {"tenant_quotas": {t: common | q if isinstance(q, dict) else q for t, q in own.items()}}
    try:
        settings = msgspec.convert(values, Settings, strict=False)
        for pattern in settings.redact_patterns:
            if re.compile(pattern).match(""):
                raise re.error("it matches empty text", pattern)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"bad setting: {str(error).replace('$.', '')}") from None
    except re.error as error:
        raise InvalidInput(f"bad setting: redact_patterns has {error.pattern!r}: {error}") from None
    zone(settings.timezone)
    # What the archive has dropped must not stay in Redis.
    age = min(settings.stream_max_age, (settings.retention_days or 1e9) * 86400)
    return msgspec.structs.replace(settings, stream_max_age=age)


def _from_file(path: Path) -> dict[str, Any]:
    if not path.exists() and not os.environ.get("MEMFOLD_CONFIG"):
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidInput(f"cannot read {path}: {error}") from None


def _from_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    names = {f"MEMFOLD_{name.upper()}": name for name in Settings.__struct_fields__}
    for variable in sorted(os.environ.keys() - names):
        # Only a near miss is named, since others use the prefix too: Kubernetes sets MEMFOLD_PORT for a service.
        prefix, _, rest = variable.lower().partition("_")
        if prefix == "memfold" and (near := get_close_matches(rest, names.values(), 1, cutoff=0.8)):
            warnings.warn(f"{variable} is ignored; did you mean MEMFOLD_{near[0].upper()}?", stacklevel=1)
    for variable, name in names.items():
        if not (text := os.environ.get(variable, "").strip()):
            continue
        if name in _TABLES or (name in _LISTS and text.startswith('["')):
            try:
                values[name] = json.loads(text)
            except ValueError as error:
                raise InvalidInput(f"{variable} must be JSON: {error}") from None
        else:
            values[name] = [text] if name in _LISTS else text
    return values
