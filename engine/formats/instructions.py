"""System and developer messages, and the one field of them that is memfold's own."""

from memfold.engine.formats.messages import Item, parse

PLACEMENT = "placement"
PROMPT = "prompt"
"""It is added to the system prompt."""
HERE = "here"
"""It stays among the turns, and replaces nothing."""


def is_instruction(item: Item) -> bool:
    return parse(item).role == "system"


def is_developer(item: Item) -> bool:
    return str(item.get("role")).strip().lower() == "developer"


def in_place(item: Item) -> Item:
    """For a framework's history, in which no instruction replaces another."""
    return {PLACEMENT: HERE} | item if is_instruction(item) and not is_developer(item) else item


def unmarked(item: Item) -> Item:
    """As a provider takes it."""
    if PLACEMENT in item and is_instruction(item):
        return {key: value for key, value in item.items() if key != PLACEMENT}
    return item
