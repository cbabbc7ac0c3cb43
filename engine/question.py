"""What all questions to a worker have in common."""

from typing import Any, ClassVar, Generic, TypeVar, get_args

from msgspec import Struct

Reply = TypeVar("Reply")


class Question(Struct, Generic[Reply], frozen=True, forbid_unknown_fields=True):
    """A subclass has the arguments as its fields. Redis may lose a question or its reply, so each is safe to repeat."""

    topic: ClassVar[str]
    """Its name on the wire, and in messages."""

    @classmethod
    def reply_type(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]
