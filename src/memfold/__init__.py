"""Bounded, lossless, replayable memory for long-running LLM agents."""

from memfold.client.memory import AsyncMemory, AsyncSession, Memory, Session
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
from memfold.engine.fold.projection import Fold, Projection
from memfold.engine.redis.log import Receipt
from memfold.projections.context.assembly import Context
from memfold.projections.results import Erasure, Fact, Hit, Match, SessionInfo, Summary

__all__ = [
    "AsyncMemory",
    "AsyncSession",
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
    "Match",
    "MemfoldError",
    "Memory",
    "NotFound",
    "Projection",
    "QuotaExceeded",
    "Receipt",
    "Session",
    "SessionInfo",
    "Source",
    "StoreError",
    "Summary",
    "Unavailable",
]
