"""The settings of the built-in projections, and the engine's settings with them."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from memfold.engine import settings
from memfold.engine.settings import Amount, Policy, Settings

Ceiling = Annotated[int, Meta(ge=100, le=2000)]


class Lifetimes(Struct, frozen=True, forbid_unknown_fields=True):
    """In days of log time. None is for ever."""

    session: Amount = 21
    day: Amount = 90
    week: Amount = 365
    fact: Amount = 90
    decision: Amount = 90
    preference: Amount = 180
    rule: Amount | None = None
    message: Amount | None = None
    tool_output: Amount = 7


class Ceilings(Struct, frozen=True, forbid_unknown_fields=True):
    """In tokens."""

    chunk: Ceiling = 600
    session: Ceiling = 900
    day: Ceiling = 900
    week: Ceiling = 1400
    project: Ceiling = 2000


class Tuning(Struct, frozen=True, kw_only=True):
    chunk_tokens: Annotated[int, Meta(ge=100)] = 16_000
    chunk_idle: Amount = 1800
    chunk_prompt: str | None = None
    rollup_prompt: str | None = None
    ceilings: Ceilings = field(default_factory=Ceilings)
    lifetimes: Lifetimes = field(default_factory=Lifetimes)
    vector_importance: Annotated[float, Meta(ge=0, le=1)] = 0.55
    embed_messages: bool = False


NAMES = (*(name for name in Settings.__struct_fields__ if name != "tuning"), *Tuning.__struct_fields__)


def tuning(policy: Policy) -> Tuning:
    return policy.tuned(Tuning)


def named(file: Path = Path("memfold.toml")) -> dict[str, Any]:
    """What the user's own configuration sets."""
    return settings.configured(NAMES, tables=("ceilings", "lifetimes"), file=file)


def load(**arguments: Any) -> Settings:
    return parse(settings.merged(named(), arguments))


def parse(values: dict[str, Any]) -> Settings:
    return settings.parse(values, Tuning)
