"""Settings: from arguments, then MEMFOLD_* variables, then memfold.toml."""

import json
import os
import re
import tomllib
import warnings
from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from memfold.engine.cached import cached_property
from memfold.engine.errors import InvalidInput
from memfold.engine.times import zone

KIB = 1024
MIB = 1024 * KIB
Count = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(gt=0, le=1e9)]
Price = Annotated[float, Meta(ge=0)]
T = TypeVar("T")


class Quota(Struct, frozen=True, forbid_unknown_fields=True):
    """What one tenant may use. None is no limit, but for the backlog, where it is a fair share of the shard's."""

    backlog_bytes: Count | None = None
    archive_bytes: Count | None = None
    facts: Count | None = None
    daily_embeddings: Count | None = None
    daily_model_tokens: Count | None = 5_000_000


class Policy(Struct, frozen=True, kw_only=True, dict=True):
    """The settings that decide what a view holds. The worker logs each change, so a rebuild meets it too.

    `tuning` holds those that projections define. Users write them beside the others, and so does the log.
    """

    timezone: str = "UTC"
    redact: Literal["views", "all", "off"] = "views"
    redact_patterns: tuple[str, ...] = ()
    stream_events: Annotated[int, Meta(ge=10)] = 500
    stream_bytes: Annotated[int, Meta(ge=32 * KIB)] = 512 * KIB
    stream_max_age: Amount = 3 * 86400
    inline_bytes: Annotated[int, Meta(ge=KIB)] = 8 * KIB
    model: str | None = None
    tuning: dict[str, Any] = {}

    @staticmethod
    def of(flat: dict[str, Any]) -> "Policy":
        tuning = {name: value for name, value in flat.items() if name not in Policy.__struct_fields__}
        return msgspec.convert(flat | {"tuning": tuning}, Policy)

    def flat(self) -> dict[str, Any]:
        values: dict[str, Any] = msgspec.to_builtins(self)
        tuning: dict[str, Any] = values.pop("tuning")
        return values | tuning

    @cached_property
    def frozen(self) -> bytes:
        return msgspec.json.encode(self.flat(), order="sorted")

    @staticmethod
    @lru_cache(maxsize=64)
    def thaw(frozen: bytes) -> "Policy":
        return Policy.of(msgspec.json.decode(frozen))

    @cached_property
    def _tuned(self) -> dict[type, Any]:
        return {}

    def tuned(self, kind: type[T]) -> T:
        """`tuning` as a projection's own struct."""
        if kind not in self._tuned:
            self._tuned[kind] = msgspec.convert(self.tuning, kind)
        return self._tuned[kind]  # type: ignore[no-any-return]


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
    lease: Annotated[float, Meta(ge=1, le=3600)] = 10
    linger: Annotated[float, Meta(ge=0, le=1e9)] = 0
    archive: str | None = None
    projections: tuple[str, ...] = ()
    embedding_model: str | None = None
    model_extra: dict[str, Any] = {}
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

_LISTS = {"redact_patterns", "projections"}


def configured(names: Collection[str], tables: Collection[str], file: Path) -> dict[str, Any]:
    """The values that the file and the variables give. `tables` names those of the projections' that are."""
    in_file = _from_file(Path(os.environ.get("MEMFOLD_CONFIG") or file))
    return merged(in_file, _from_environment(names, {"quota", "tenant_quotas", "model_extra", *tables}))


def merged(values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """A table changes only what it names."""
    tables = [name for name in overrides if isinstance(overrides[name], dict) and isinstance(values.get(name), dict)]
    return values | overrides | {name: values[name] | overrides[name] for name in tables}


def parse(values: dict[str, Any], tuning: type[Struct]) -> Settings:
    """`tuning` has the settings that projections define."""
    known = {*Settings.__struct_fields__, *tuning.__struct_fields__} - {"tuning"}
    if unknown := values.keys() - known:
        near = get_close_matches(name := min(unknown), sorted(known), 1)
        raise InvalidInput(f"there is no setting {name!r}" + (f"; did you mean {near[0]!r}?" if near else ""))
    if isinstance(values.get("redact"), str):
        values = values | {"redact": values["redact"].strip().lower()}
    if isinstance(common := values.get("quota"), dict) and isinstance(own := values.get("tenant_quotas"), dict):
        values = values | {"tenant_quotas": {t: common | q if isinstance(q, dict) else q for t, q in own.items()}}
    try:
        tuned = msgspec.to_builtins(msgspec.convert(values, tuning, strict=False))
        own = {name: value for name, value in values.items() if name not in tuned}
        settings = msgspec.convert(own | {"tuning": tuned}, Settings, strict=False)
        for pattern in settings.redact_patterns:
            if re.compile(pattern).match(""):
                raise re.error("it matches empty text", pattern)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"bad setting: {str(error).replace('$.', '')}") from None
    except re.error as error:
        raise InvalidInput(f"bad setting: redact_patterns has {error.pattern!r}: {error}") from None
    _check_extra(settings.model_extra)
    zone(settings.timezone)
    # What the archive has dropped must not stay in Redis.
    age = min(settings.stream_max_age, (settings.retention_days or 1e9) * 86400)
    return msgspec.structs.replace(settings, stream_max_age=age)


def _check_extra(fields: dict[str, Any]) -> None:
    if reserved := fields.keys() & {"model", "messages", "stream"}:
        raise InvalidInput(f"bad setting: model_extra cannot set {min(reserved)!r}")
    for name in ("max_tokens", "max_completion_tokens"):
        if (limit := fields.get(name)) is not None and not (isinstance(limit, int) and limit > 0):
            raise InvalidInput(f"bad setting: model_extra's {name} must be a whole number above 0")
    try:
        json.dumps(fields, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"bad setting: model_extra must be JSON data: {error}") from None


def _from_file(path: Path) -> dict[str, Any]:
    if not path.exists() and not os.environ.get("MEMFOLD_CONFIG"):
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidInput(f"cannot read {path}: {error}") from None


def _from_environment(known: Collection[str], tables: Collection[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    names = {f"MEMFOLD_{name.upper()}": name for name in known}
    for variable in sorted(os.environ.keys() - names):
        # Only a near miss is named, since others use the prefix too: Kubernetes sets MEMFOLD_PORT for a service.
        prefix, _, rest = variable.lower().partition("_")
        if prefix == "memfold" and (near := get_close_matches(rest, names.values(), 1, cutoff=0.8)):
            warnings.warn(f"{variable} is ignored; did you mean MEMFOLD_{near[0].upper()}?", stacklevel=1)
    for variable, name in names.items():
        if not (text := os.environ.get(variable, "").strip()):
            continue
        if name in tables or (name in _LISTS and text.startswith('["')):
            try:
                values[name] = json.loads(text)
            except ValueError as error:
                raise InvalidInput(f"{variable} must be JSON: {error}") from None
        else:
            values[name] = [text] if name in _LISTS else text
    return values
