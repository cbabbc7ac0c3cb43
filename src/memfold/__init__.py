"""Bounded, lossless, replayable memory for long-running LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memfold.client.memory import AsyncMemory, AsyncSession, Memory, Session
    from memfold.engine.archive.interface import Removal
    from memfold.engine.errors import (
        BacklogFull,
        BudgetTooSmall,
        Conflict,
        InvalidInput,
        MemfoldError,
        NotFound,
        QuotaExceeded,
        StoreError,
        Unavailable,
    )
    from memfold.engine.events import Event, Source
    from memfold.engine.fold.projection import Fold, Job, Outcome, Projection, Section, Stretch, Work
    from memfold.engine.model.request import Rejected, Request
    from memfold.engine.redis.log import Receipt
    from memfold.projections.context.assembly import Context
    from memfold.projections.results import Attempt, Erasure, Fact, Hit, Match, SessionInfo, Summary

__all__ = [
    "AsyncMemory",
    "AsyncSession",
    "Attempt",
    "BacklogFull",
    "BudgetTooSmall",
    "Conflict",
    "Context",
    "Erasure",
    "Event",
    "Fact",
    "Fold",
    "Hit",
    "InvalidInput",
    "Job",
    "Match",
    "MemfoldError",
    "Memory",
    "NotFound",
    "Outcome",
    "Projection",
    "QuotaExceeded",
    "Receipt",
    "Rejected",
    "Removal",
    "Request",
    "Section",
    "Session",
    "SessionInfo",
    "Source",
    "StoreError",
    "Stretch",
    "Summary",
    "Unavailable",
    "Work",
]

_MODULES = (
    "client.memory",
    "engine.archive.interface",
    "engine.errors",
    "engine.events",
    "engine.fold.projection",
    "engine.model.request",
    "engine.redis.log",
    "projections.context.assembly",
    "projections.results",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The names load at first use, since `memfold hook` runs at each prompt of a coding agent and needs none."""
        if name not in __all__:
            raise AttributeError(f"module 'memfold' has no attribute {name!r}")
        for module in _MODULES:
            found = vars(import_module(f"memfold.{module}"))
            globals().update({each: found[each] for each in __all__ if each in found})
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
