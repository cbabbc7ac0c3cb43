"""Tool calls in which a user decides something: a plan to approve, or a question with options.

They are told by their shape, whatever the tool is called. The model is shown them in full, with the call's result.
"""

import json
import re
from typing import Any

from memfold.engine.formats.content import Call, Result
from memfold.engine.formats.messages import flatten

_PLAN = re.compile(r"(?<![a-z])plan(?![a-z])|Plan(?![a-z])")
_HEADING = re.compile(r"^#{1,3} \S", re.M)


def decided(call: Call, result: Result) -> str:
    """The plan or the options with the answer to them. It is empty for any other call, and for one that was refused."""
    arguments = _fields(call.arguments)
    if result.failed:
        return ""
    if isinstance(plan := arguments.get("plan"), str) and "\n" in plan.strip():
        return result.text if plan.strip() in result.text else f"{result.text}\nThe plan:\n{plan}"
    if _PLAN.search(call.name) and _HEADING.search(result.text):  # It was read from a file, and only the result has it.
        return result.text
    questions = arguments.get("questions")
    offered = [row for each in (questions if isinstance(questions, list) else [arguments]) for row in _offered(each)]
    return "\n".join([f"The answer: {result.text}", *offered]) if offered else ""


def _fields(arguments: Any) -> dict[str, Any]:
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _offered(asked: Any) -> list[str]:
    asked = _fields(asked)
    question, options = asked.get("question"), asked.get("options") or asked.get("choices")
    if not (isinstance(question, str) and isinstance(options, list)):
        return []
    name = f" ({asked['id']})" if "id" in asked else ""
    texts = (": ".join(map(flatten, each.values())) if isinstance(each, dict) else flatten(each) for each in options)
    return [f"Asked{name}: {question}", *(f"- option {text}" for text in texts)]
