"""Whether a tool call worked, told from its result. A page that is about errors is no failure, nor is a refusal."""

import ast
import re
from http import HTTPStatus
from typing import Any, Literal

import msgspec
from msgspec import Struct

from memfold.engine.formats.content import NO_RESULT
from memfold.engine.formats.messages import Result, flatten
from memfold.projections.reading.calls import Action
from memfold.projections.text.prose import one_line

Kind = Literal["worked", "untried", "lasting", "passing", "check", "stumble", "other"]
"""A call is `untried` if it was refused or cut short. The rest are failures.

One is `lasting` if the call itself is wrong, and `passing` if a service was busy. A `check` is a test or lint run that
found something, a `stumble` is on a file, and `other` is any other command that failed.
"""

_SHORT, _SCANNED, _LONGEST_JSON, _LONGEST_ERROR = 600, 3000, 100_000, 160
_UNTRIED = re.compile(
    r"(?i)user (?:doesn't|does not|did not) (?:want to|approve|allow)|sibling tool call|was not approved"
    r"|user (?:has )?(?:rejected|denied|declined|refused|cancell?ed|aborted) (?:th|to|perm|exec)"
    r"|(?:rejected|denied|declined|refused|cancell?ed|aborted|interrupted) by (?:the )?user|request interrupted"
    r"|permission to use .{1,80} denied|requested permissions to|tool call was (?:denied|rejected|cancell?ed)"
)
_EXIT = re.compile(
    r"(?im)^\W{0,2}(?:(?:process |command )?(?:exit(?:ed|ed with)?|failed with exit|return)[ _]?(?:code|status))"
    r"\W{1,3}(\d++)\S*"
)
_WRAPPING = re.compile(r"(?m)</?\w+_error>|\x1b\[[\d;]*m|^(?:Chunk ID|Wall time|Original token count|Output):.*")
_ERROR = re.compile(
    r"(?i)\W{0,3}(?:(?:\w*error|\w*exception|fatal|fail|failed|failure)(?: ?\[?\w?\d+\]?)?(?::|\s*\Z| - )"
    r"|error (?:executing|fetching|calling|invoking|running|while|occurred|code:)|an error occurred|traceback \(most"
    r"|(?:request |command |fetch )?(?:failed (?:to|with)|timed out)|permission denied|access denied|npm (?:err!|error)"
    r"|(?:rate limit exceeded|too many requests|connection refused|(?:page )?not found|forbidden|unauthorized)"
    r"(?:[.:!,]|\s*\Z))"
)
_SHELL_ERROR = re.compile(
    r"(?:[\w/().-]+: ?){1,3}(?:line \d+: \S+ )?(?:command not found|illegal option|invalid option)"
)
_PHRASES = "|".join(f"{each.value}\\W{{1,3}}{re.escape(each.phrase)}" for each in HTTPStatus if each >= 400)
_STATUS = re.compile(
    rf"(?i)\W{{0,3}}(?:(?:http(?:/[\d.]+)?|error|status(?: code)?)\W{{1,3}}){{0,2}}(?:{_PHRASES})"
    r"(?! \w| ?[:–—-] (?:what|how|why))"
    r"|(?:http(?:/[\d.]+| error)?|status(?: code)?):? [45]\d\d(?! \w)|[45]\d\d (?:client|server) error:"
)
_TITLE = re.compile(r"(?i)<title>([^<]{1,80})</title>")
_CHECK_FAILED = re.compile(
    r"(?m)^[^\w\n]*+(?:Tests?:? +)?[1-9]\d* (?:fail(?:ed|ing)?\b|errors?\b)|^(?:--- )?FAIL(?:ED)?\b"
    r"|^Found [1-9]\d* errors?|exited with code [1-9]|ERROR task failed|\berror TS\d|^make.*\*\*\*|^test result: FAILED"
)
_CAUSE = re.compile(
    r"(?i)(?<![\w-])\w*error\b|\bfail|denied|not found|cannot|undefined|invalid|illegal|unknown|timed out|no such"
)
_DIAGNOSIS = re.compile(r"(?i)^\W*(?:error|fatal|fail|panic)|:\d+:\d+: |\berror TS")
_LABEL = re.compile(r"(?i)\A(?:error|failed):\s*")
_WRONG_CALL = re.compile(
    r"(?i)command not found|: not found|not recognized as|missing script|no rule to make|no module named"
    r"|(?:unrecognized|unknown|unexpected|invalid|illegal|no such) (?:sub)?(?:command|option|argument|flag|task|choice)"
    r"|(?:script|task) not found|no task .{1,60} found|is not a \w+ command|permission denied|externally.managed"
    r"|\b40[1345]\b\W{1,3}(?:not found|forbidden|unauthorized|method)"
)
_MISUSED = re.compile(rf"{_WRONG_CALL.pattern}|no such file")
_BUSY = re.compile(
    r"(?i)\b(?:408|429|50[0234])\b|too many requests|rate.?limit|timed? ?out|temporar|try again|overloaded"
    r"|connection (?:reset|refused|error)"
)
_STATUS_FIELDS = ("status", "status_code", "statusCode", "http_status", "httpStatus")
_EXIT_FIELDS = ("exit_code", "exitCode", "returncode", "return_code")
_FAILURE_FLAGS = (("ok", False), ("success", False), ("isError", True), ("is_error", True))
_RECORD_ID = re.compile(r"(?!request|trace)\w+(?:_id|Id)")
_TELLING_FIELDS = ("error", "errors", "message", "detail", "reason", "statusText", "stderr", "output", "stdout", "body")


class Outcome(Struct, frozen=True):
    kind: Kind
    error: str = ""

    @property
    def failed(self) -> bool:
        return self.kind not in ("worked", "untried")


def of(result: Result, call: Action) -> Outcome:
    text = result.text.strip()
    if text == NO_RESULT or ((result.failed or len(text) < _SHORT) and _UNTRIED.search(text, 0, 160)):
        return Outcome("untried")
    fields = _fields(text)
    error = _of_fields(fields, call) if fields else _of_text(text, call)
    if error is None and result.failed:
        error = _cause(text)
    if error is None or _found_nothing(error, call):
        return Outcome("worked")
    return Outcome(_kind(error, call), error)


def _found_nothing(error: str, call: Action) -> bool:
    """A search says so by its exit code."""
    return error.lower() == "exit code 1" and bool(call.steps) and call.steps[-1].startswith(("grep ", "rg "))


def _kind(error: str, call: Action) -> Kind:
    if call.form == "file" and not _STATUS.match(error):
        return "stumble"
    if call.form == "command" and _WRONG_CALL.search(error):
        return "lasting"
    if call.checks or call.on_files:
        return "check" if call.checks else "stumble"
    return "passing" if _BUSY.search(error) else "other" if call.form == "command" else "lasting"


def _of_text(text: str, call: Action) -> str | None:
    """The error, if the text is one."""
    code = _EXIT.search(text, 0, 160) if call.form == "command" or len(text) < _SHORT else None
    if code and int(code[1]):
        return _cause(text)
    if call.checks and (found := _CHECK_FAILED.search(text[-_SCANNED:])):  # A pipe hides the exit code.
        return _cause(text[-_SCANNED:][found.start() :])
    start = _WRAPPING.sub("", text[code.end() if code else 0 :][:_SHORT]).strip()
    if text.startswith("<tool_use_error>") or _SHELL_ERROR.match(start):
        return _cause(text)
    if call.on_files or (call.form == "file" and text.count("\n") > 2):  # A log may well start with an error.
        return _cause(text) if _ERROR.match(start) and _MISUSED.search(start.partition("\n")[0]) else None
    long_page = call.form == "address" and len(text) >= _SHORT and not start.startswith(("Error: ", "Traceback"))
    if _ERROR.match(start) and not long_page:
        return _cause(text)
    title = _TITLE.search(start) if len(text) < _SCANNED else None
    if title and _STATUS.fullmatch(title[1].strip()):
        return title[1].strip()
    if _STATUS.match(start) and (len(text) < _SHORT or start.startswith("HTTP/")):
        return one_line(start.partition("\n")[0], _LONGEST_ERROR)
    return None


def _fields(text: str) -> dict[Any, Any] | None:
    """Of a JSON object, or of a dict as Python prints it."""
    if not text.startswith("{") or len(text) > _LONGEST_JSON:
        return None
    try:
        data = ast.literal_eval(text) if text.startswith("{'") and len(text) < _SCANNED else msgspec.json.decode(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    if (
        isinstance(data, dict)
        and len(data) == 1
        and isinstance(inner := data.get("result", data.get("response")), dict)
    ):
        return inner
    return data if isinstance(data, dict) else None


def _of_fields(fields: dict[Any, Any], call: Action) -> str | None:
    """The error, if the object is one."""
    if isinstance(inner := fields.get("metadata"), dict):
        fields = {key: inner[key] for key in _EXIT_FIELDS if key in inner} | fields
    status = next((str(fields[name]).lower() for name in _STATUS_FIELDS if name in fields), "")
    status = status or (str(fields.get("code", "")) if "message" in fields else "")
    code = next((fields[name] for name in _EXIT_FIELDS if type(fields.get(name)) is int), None)
    if call.form == "command" and (code == 0 or (code is None and call.on_files)):
        return _of_text(str(fields.get("output") or fields.get("stdout") or "") if code == 0 else "", call)
    told = next((fields[name] for name in _TELLING_FIELDS if fields.get(name)), "")
    told = told[0] if isinstance(told, list) else told
    said = flatten(told.get("message") or told if isinstance(told, dict) else told)
    if re.match(r"[45]\d\d\b", status):
        phrase = next((each.phrase for each in HTTPStatus if str(each.value) == status), "")
        return one_line(f"{status} {_cause(said) if said and said[0] != '<' else phrase}", _LONGEST_ERROR)
    says_so = any(fields.get(name) is value for name, value in _FAILURE_FLAGS)
    if code or says_so or _reports_error(fields, status):
        return _cause(said) if said else f"exit code {code}" if code else one_line(flatten(fields), _LONGEST_ERROR)
    return None


def _reports_error(fields: dict[Any, Any], status: str) -> bool:
    """A record with an id may be of a job that failed, and the call that fetched it has worked."""
    fine = status.startswith("2") or any(fields.get(name) is (not value) for name, value in _FAILURE_FLAGS)
    if fine or ("jsonrpc" not in fields and any(name in fields for name in ("id", "job_id", "run_id"))):
        return False
    error, errors = fields.get("error"), fields.get("errors")
    if error and not isinstance(error, float) and str(error).lower() not in ("none", "null", "false"):
        return True
    if errors and isinstance(errors, list | dict) and not fields.get("data"):
        return True
    return status == "error" or (
        status in ("failed", "failure") and not any(map(_RECORD_ID.fullmatch, map(str, fields)))
    )


def _cause(text: str) -> str:
    """The line that says most of what went wrong."""
    traceback = "Traceback (most" in text[:_SCANNED]
    text = _WRAPPING.sub("", text[-_SCANNED:] if traceback else text[:_SCANNED])
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    told = [line for line in lines if not _EXIT.fullmatch(line) and not line.startswith("$ ")] or lines or ["no output"]
    causes = [line for line in told if _CAUSE.search(line, 0, 200) or _WRONG_CALL.search(line, 0, 200)] or told
    cause = causes[-1] if traceback else next(filter(_DIAGNOSIS.search, told), causes[0])
    return one_line(_LABEL.sub("", cause) or cause, _LONGEST_ERROR)
