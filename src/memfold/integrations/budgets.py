"""Frameworks keep the system prompt apart from the messages, but it counts against the same budget."""

import warnings
from typing import Any

from memfold import AsyncMemory, BudgetTooSmall, Context, InvalidInput, Memory
from memfold.client.operator import token_counter
from memfold.engine.formats.messages import Item, cost


def checked(budget: int) -> int:
    if not isinstance(budget, int) or isinstance(budget, bool) or budget < 1:
        raise InvalidInput(f"budget must be a positive whole number of tokens, not {budget!r:.40}")
    return budget


def left_after(system: Any, budget: int, memory: Memory | AsyncMemory) -> int:
    """`system` is the prompt's content, or None."""
    taken = cost({"content": system}, token_counter(memory)) if system else 0
    if taken >= budget:
        raise BudgetTooSmall(f"the system prompt alone takes {taken:,} tokens, and the budget is {budget:,}")
    return budget - taken


def fit(items: list[Any], room: int, memory: Memory | AsyncMemory) -> bool:
    return sum(cost(item, token_counter(memory)) for item in items) <= room


def messages_of(context: Context) -> list[Item]:
    """An adapter's user never sees `Context.incomplete`."""
    if "instructions" in context.incomplete:
        warnings.warn(
            "older system or developer messages among the turns were left out of the prompt;"
            " put those that must last in the agent's system prompt",
            stacklevel=2,
        )
    return context.messages
