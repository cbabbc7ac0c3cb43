"""Results and errors as HTTP responses."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import msgspec
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from memfold.engine import errors

_STATUS: dict[type[Exception], int] = {
    errors.InvalidInput: 422,
    errors.BudgetTooSmall: 422,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.QuotaExceeded: 403,
    errors.BacklogFull: 429,
    errors.Unavailable: 503,
    errors.StoreError: 503,
}
_NAMES = {400: "InvalidInput", 413: "BodyTooLarge"}


class Failure(msgspec.Struct):
    """`error` is a name to branch on, such as NotFound. `message` says what happened and what to do next."""

    error: str
    message: str


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # An event may hold half a surrogate pair, which UTF-8 cannot carry and a JSON escape can.
    text = json.dumps(msgspec.to_builtins(value, enc_hook=int), ensure_ascii=False, separators=(",", ":"))
    return Response(text.encode(errors="backslashreplace"), status, headers, "application/json")


async def failure(_: Request | None, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        name = _NAMES.get(error.status_code) or HTTPStatus(error.status_code).phrase.replace(" ", "")
        return reply(Failure(name, error.detail), error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        return reply(Failure("InvalidInput", "; ".join(map(_problem, error.errors()[:5]))), 422)
    kind = next((each for each in type(error).__mro__ if each in _STATUS), type(error))
    status = _STATUS.get(kind, 500)
    return reply(Failure(kind.__name__, str(error)), status, {"Retry-After": "1"} if status in (429, 503) else {})


def _problem(found: Mapping[str, Any]) -> str:
    """Where the request is wrong, without the value, which may be large or secret."""
    if found["type"] == "json_invalid":
        return f"the body is not JSON: {found['ctx']['error']} at character {found['loc'][1]}"
    return f"{'.'.join(map(str, found['loc'][1:] or found['loc'])):.100}: {found['msg']}"
