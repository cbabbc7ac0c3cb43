"""Bounded, lossless, replayable memory for long-running LLM agents."""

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
from memfold.engine.fold.projection import Fold, Job, Outcome, Projection, Stretch, Work
from memfold.engine.model.request import Rejected, Request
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
    "Session",
    "SessionInfo",
    "Source",
    "StoreError",
    "Stretch",
    "Summary",
    "Unavailable",
    "Work",
]
