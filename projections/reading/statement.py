"""A statement: one thing that was said and may matter later, with who said it and where."""

from typing import Literal

from msgspec import Struct

from memfold.engine.cached import cached_property
from memfold.engine.events import Source, fingerprint

# The kinds of event by which a program or the worker acts on statements.
REMEMBER = "memfold.remember"
WITHDRAW = "memfold.withdraw"
USED = "memfold.used"
EVICT = "memfold.evict"
FORGET_FACT = "memfold.forget_fact"
INHERIT = "memfold.inherit"
"""Its data maps a statement's id to those that it ends in place of an erased version that stood between them."""

# The kinds of statement beside those of facts.
ENDING = "ending"
"""It ends something and states nothing new."""
CHANGE = "change"
"""It gives something a new value. It is a fact only if it bears on an earlier one, whose kind it then takes."""
REJECTION = "rejection"
"""A model says that the statements which this `ends` never held."""

WITHDRAWN = "Withdrawn."
"""The text of a withdrawal that has no reason."""
STATED_IMPORTANCE = 0.7
"""Of a fact that a program states, unless it says otherwise."""
VITAL = 0.9
"""The importance of health and safety. A fact of this importance or more does not lapse."""

Change = Literal["", "weak", "strong"]
"""How plainly a statement's words say that something has changed."""


def statement_id(source: Source, text: str) -> str:
    """Stored withdrawals and erasures name statements by this, so it is the same in every release."""
    return fingerprint(source.session, source.id, text).hex()


class Statement(Struct, frozen=True, array_like=True, dict=True):
    """It never changes. Archives hold it, so its fields only grow."""

    text: str
    kind: str
    key: str | None
    importance: float
    source: Source
    time: int
    origin: Literal["remember", "record", "pattern", "model", "hearsay"]
    """`pattern` was found in a user's words with no model. `hearsay` is what a model found in anyone else's."""
    uncertain: bool = False
    sensitive: bool = False
    hidden: str = ""
    """A hash of the secrets that are masked in its text."""
    speaker: str = ""
    pinned: bool = False
    ends: tuple[str, ...] = ()
    """The ids of the statements that it ends by name."""
    line: tuple[Source, str] | None = None
    """The source and hash of a summary's line that it ends."""
    change: Change = ""
    reach: Literal["scope", "task"] = "scope"
    sentence: str = ""
    """Of a model's statement: the id of the sentence that it rests on."""
    restates: str = ""
    """Of a model's statement: the user's own words for it, if those are a statement too."""

    @cached_property
    def id(self) -> str:
        return statement_id(self.source, self.text)

    @property
    def words(self) -> str:
        """What its speaker said, less their name."""
        text = self.restates or self.text
        return text.removeprefix(f"{self.speaker}: ") if self.speaker else text
