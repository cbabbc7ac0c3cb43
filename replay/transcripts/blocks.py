"""Writing other agents' calls and results in Anthropic's form, the one that can say that a call failed."""

import json
from contextlib import suppress
from typing import Any

from memfold.replay.transcripts import harness
from memfold.replay.transcripts.found import Place, Row


def text(words: Any) -> list[Row]:
    return [{"type": "text", "text": words}] if isinstance(words, str) and words.strip() else []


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
