"""Writing other agents' calls and results in Anthropic's form, the one that can say that a call failed."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from memfold.engine.formats.content import dicts, kind_of, text_of
from memfold.replay.transcripts import harness
from memfold.replay.transcripts.found import Place, Row


def text(words: Any) -> list[Row]:
    return [{"type": "text", "text": words}] if isinstance(words, str) and words.strip() else []


def words(place: Place, content: Any, known: Collection[str] = ()) -> str:
    """The text of a string or of a list of parts. A part of another type is reported, unless it is `known`."""
    if not isinstance(content, list):
        return text_of(content)
    for kind in map(kind_of, dicts(content)):
        if kind not in ("text", "", *known):
            place.not_read("a part of the type", kind)
    return text_of([each for each in content if kind_of(each) in ("text", "")])


def instructions(words: str) -> list[Row]:
    """A system message, unless it is empty."""
    return [{"role": "system", "content": words}] if words.strip() else []


def prompt(words: str) -> list[Row]:
    """A user's message, unless nothing in it was typed."""
    return [{"role": "user", "content": typed}] if (typed := harness.typed(words)).strip() else []


def reply(words: Any, *calls: Row) -> list[Row]:
    """An assistant's message, unless it is empty."""
    content = [*text(words), *calls]
    return [{"role": "assistant", "content": content}] if content else []


def call(place: Place, id: object, name: object, arguments: Any) -> Row:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    harness.note_call(place, id, name, arguments)
    given = arguments if isinstance(arguments, dict) else {} if arguments is None else {"input": arguments}
    return {"type": "tool_use", "id": str(id), "name": str(name), "input": given}


def result(place: Place, id: object, output: Any, failed: object = False) -> Row:
    """A whole message."""
    words = output if isinstance(output, str) else "" if output is None else json.dumps(output, ensure_ascii=False)
    block = {"type": "tool_result", "tool_use_id": str(id), "content": harness.result(place, id, words)}
    return {"role": "user", "content": [block | {"is_error": True} if failed else block]}
