"""What a tool call does, less how it was spelt, so that like calls can be told from unlike ones."""

import json
import re
from functools import lru_cache
from posixpath import basename
from typing import Any, Literal

from msgspec import Struct

from memfold.engine.events import fingerprint
from memfold.engine.formats.messages import flatten
from memfold.projections.text.prose import one_line

PLANNING_TOOL = re.compile(r"(?i)todo|^task_?(?:create|update)$|^(?:update|write|set)_?plan$")
MOST_STEPS = 6

_LONGEST_COMMAND, _LONGEST_TARGET, _LONGEST_LABEL, _LONGEST_TOOL = 2000, 300, 160, 100
_SHELL_TOOL = re.compile(r"(?i)bash|shell|terminal|command|^(?:sh|exec|run)$")
_COMMAND = ("command", "cmd", "commands", "command_line", "CommandLine")
_ASIDE = re.compile(r"(?i)description|explanation|justification|reason|thought|timeout\w*|run_in_background")
"""Arguments that do not change what a call does."""
_FILE = re.compile(r"(?i)path$|(?<!pro)file(?:_?name)?$|dir(?:ectory)?$")
_ADDRESS = re.compile(r"https?://([^/\s?#]++)\S*")
_PART = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|(?!&&).)++""", re.S)
_SETUP = re.compile(r"(?:cd|pushd|export|source|\.) [^;\n|]*")
_PREFIX = re.compile(r"\A(?:cd [^;\n]*[;\n]\s*|[A-Z_][A-Z0-9_]*=\S* +|timeout \d+\w? +|time +|#.*\n\s*)+")
_TRIMMING = re.compile(r" [12&]?> ?(?:&1|/dev/null)| ?\| ?(?:tail|head|tee)\b[^|;]*$")
_CHECK = re.compile(
    r"(?:(?!latest)\w*(?:test|tests|lint|check)|build|compile|vet|tsc|mypy|pyright|ruff|clippy|jest|rspec|tox|phpunit|flake8"
    r"|rubocop|verify|ci)(?:[:_.-]\S*)?"
)
_PLAIN_WORD = re.compile(r"[A-Za-z][\w:-]*|-m")
_ON_FILES = re.compile(
    "awk|cat|cd|chmod|cp|cut|date|diff|du|echo|env|file|find|grep|head|kill|ls|mkdir|mv|nl|od|open|printf|ps|pwd|rg"
    "|rm|sed|sleep|sort|stat|tail|touch|tree|wc|which|xxd"
)
_HTTP_TOOL = re.compile(r"(?i)http|request|(?<![a-z])api")
_RUNS_NOTHING = re.compile(r"--(?:help|version|collect-only|list|dry-run)")
_INLINE_TEXT = re.compile(r"""(?:"\$\(cat )?<<.*""")
_as_json = json.JSONEncoder(sort_keys=True, default=str).encode


class Action(Struct, frozen=True, array_like=True):
    """A call. Its `target` is a command, an address, a file, or the values that name what it is about.

    Calls with one `key` are the same. Those of one `family` have the same target or subcommand, and those of one
    `origin` the same program, site or tool. `steps` are the commands that a command line joins with &&.
    """

    tool: str = ""
    form: Literal["command", "address", "file", "other"] = "other"
    target: str = ""
    label: str = ""
    key: str = ""
    family: str = ""
    origin: str = ""
    steps: tuple[str, ...] = ()

    @property
    def checks(self) -> bool:
        """It runs tests, a linter or a build, which fail whenever the code of the day is wrong."""
        return any(map(is_check, self.steps))

    @property
    def on_files(self) -> bool:
        """It is a command such as cat or grep, whose output is what a file holds."""
        return bool(self.steps and _ON_FILES.fullmatch(_names(self.steps[0])[0]))

    def parts(self) -> list["Action"]:
        """Each step as a call of its own, if there are several."""
        return [_of_command(self.tool, step) for step in self.steps] if len(self.steps) > 1 else []


def action(tool: str, arguments: Any) -> Action:
    tool = tool[:_LONGEST_TOOL]
    if command := _command(tool, arguments).strip():
        return _of_command(tool, command)
    given = arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {}
    given = {name: value for name, value in given.items() if value is not None and not _ASIDE.fullmatch(name)} or given
    texts = {name: value for name, value in sorted(given.items()) if isinstance(value, str) and value}
    for name, value in texts.items():
        if address := _ADDRESS.fullmatch(value):
            page, method = value.partition("#")[0].rstrip("/"), texts.get("method", "GET").upper()
            rest = {key: each for key, each in given.items() if key not in (name, "prompt", "method")}
            label = _label(tool, value if method == "GET" else f"{method} {value}")
            keys = _hash(tool, page, method, rest), _hash(tool, page, method), _hash(tool, address[1].lower())
            return Action(tool, "address", page[:_LONGEST_TARGET], label, *keys)
    key, label = _hash(tool, given), _label(tool, flatten(next(iter(given.values())) if len(given) == 1 else given))
    path = next((value[:_LONGEST_TARGET] for name, value in texts.items() if _FILE.search(name)), None)
    if path and "method" not in given and not _HTTP_TOOL.search(tool):
        return Action(tool, "file", path, _label(tool, path), key, _hash(tool, path), _hash(tool))
    names = [str(value) for _, value in sorted(given.items()) if type(value) in (str, int) and " " not in str(value)]
    target = texts.get("skill") or " ".join(names)
    family = _hash(tool, target) if target and (len(names) == len(given) or "skill" in texts) else key
    return Action(tool, "other", (target or flatten(given))[:_LONGEST_TARGET], label, key, family, _hash(tool))


def _command(tool: str, arguments: Any) -> str:
    if isinstance(arguments, dict):
        found = next(((name, arguments[name]) for name in _COMMAND if arguments.get(name)), None)
        if not found or any(name in arguments for name in ("path", "file_path")):  # An editor has commands too.
            return ""
        name, value = found
        if isinstance(value, list):
            words = list(map(str, value))
            wrapped = len(words) == 3 and words[1] in ("-c", "-lc") and words[0].endswith("sh")
            return words[2] if wrapped else (" && " if name == "commands" else " ").join(words)
        return value if isinstance(value, str) else ""
    return arguments if isinstance(arguments, str) and _SHELL_TOOL.search(tool) else ""


def _of_command(tool: str, command: str) -> Action:
    parts = [_PREFIX.sub("", part.strip("& \n")) for part in _PART.findall(command[:_LONGEST_COMMAND])]
    steps = [_TRIMMING.sub("", " ".join(part.split())).strip() for part in parts]
    steps = [step for step in steps if step and not _SETUP.fullmatch(step)] or [one_line(command, _LONGEST_COMMAND)]
    line, words = " && ".join(steps), steps[0].split()
    keys = _hash(tool, line, command[_LONGEST_COMMAND:]), _hash(tool, words[:2]), _hash(tool, words[:1])
    kept = tuple(step[:_LONGEST_TARGET] for step in steps[:MOST_STEPS])
    label = f"`{one_line(_INLINE_TEXT.sub('…', line), _LONGEST_LABEL)}`"
    return Action(tool, "command", line[:_LONGEST_TARGET], label, *keys, kept)


def _label(tool: str, text: str) -> str:
    return f"{tool}({one_line(text[:_LONGEST_COMMAND], _LONGEST_LABEL)})"


def _hash(*parts: Any) -> str:
    return fingerprint(_as_json(parts)).hex()


def head(step: str) -> list[str]:
    """A command's program and subcommands, such as "uv run pytest"."""
    first, *rest = step.split()[:5] or [""]
    plain = next((index for index, word in enumerate(rest) if not _PLAIN_WORD.fullmatch(word)), len(rest))
    return [first, *rest[:plain]]


def _names(step: str) -> list[str]:
    return [basename(word.rstrip("/")) for word in head(step)]


def is_everyday(step: str) -> bool:
    """It is the same in every project, such as ls or git, even behind a wrapper."""
    return any(name == "git" or _ON_FILES.fullmatch(name) for name in _names(step)[:2])


@lru_cache(maxsize=64)  # A step that failed is asked about again after every call that works.
def is_check(step: str) -> bool:
    return not is_everyday(step) and not step.startswith("test ") and any(map(_CHECK.fullmatch, _names(step)))


def unproven(failed: tuple[str, ...], passed: tuple[str, ...]) -> tuple[str, ...]:
    """The steps of a failed command line that are still in doubt once those others have passed."""
    doubted = tuple(filter(is_check, failed)) or failed
    return tuple(step for step in doubted if not any(_covers(each, step) for each in passed))


def _covers(passed: str, failed: str) -> bool:
    """A run of all the tests covers a run of some."""
    if passed == failed or not is_check(passed) or _RUNS_NOTHING.search(passed):
        return passed == failed
    words = [word.removeprefix("./") for word in failed.split()]
    wanted = [word.removeprefix("./").rstrip("./") for word in passed.split() if not word.startswith("-")]
    return all(not each or any(word == each or word.startswith(f"{each}/") for word in words) for each in wanted)
