"""A fixture's folder: five text files that review well. Whatever is wrong with one is an error that names it."""

import json
import os
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from memfold.engine import codec, private, times
from memfold.engine.errors import InvalidInput, MemfoldError
from memfold.engine.events import Record, fingerprint
from memfold.projections import built_in, settings
from memfold.projections.summaries.jobs import Summarised
from memfold.replay.drift.answers import Exchange
from memfold.replay.drift.baseline import FACTS, LEVELS, Snapshot, level_of
from memfold.replay.drift.context_checks import BriefingCheck, Check, ContextCheck, RecallCheck, Words
from memfold.replay.drift.playback import Recording
from memfold.replay.transcripts import reading
from memfold.replay.transcripts.formats.export import export_line
from memfold.replay.transcripts.found import Problem
from memfold.replay.transcripts.rows import open_text

FORMAT = 1
EVENTS, SETTINGS, EXPECTATIONS = "events.jsonl", "settings.toml", "expectations.toml"
ANSWERS, BASELINE = "answers.json", "baseline.json"
FILES = (EVENTS, SETTINGS, EXPECTATIONS, ANSWERS, BASELINE)

_UNDATED = times.micros("2000-01-03")
_ADVICE = """# Edit freely. `in` lists "project", "facts", one summary such as "session a" or "day 2026-01-05",
# or a level, such as "session", for any summary of that level. Texts are compared by meaning.
"""


class FixtureError(MemfoldError):
    """A fixture is missing, damaged, or of a newer format."""


class Expectation(Struct, frozen=True, forbid_unknown_fields=True):
    text: Words
    places: Annotated[tuple[str, ...], Meta(min_length=1)] = msgspec.field(name="in", default=("project",))

    def __post_init__(self) -> None:
        for place in self.places:
            _check_level(level_of(place))


class Expectations(Struct, frozen=True, forbid_unknown_fields=True):
    """`ceilings` holds the most tokens that a summary of each level, or the fact table, may have."""

    keep: list[Expectation] = []
    never: list[Expectation] = []
    ceilings: dict[str, Annotated[int, Meta(ge=0)]] = {}
    context: list[ContextCheck] = []
    briefing: list[BriefingCheck] = []
    recall: list[RecallCheck] = []

    @property
    def checks(self) -> list[Check]:
        return [*self.context, *self.briefing, *self.recall]

    def __post_init__(self) -> None:
        for level in self.ceilings:
            _check_level(level)


def _check_level(level: str) -> None:
    if level not in (*LEVELS, FACTS):
        raise ValueError(f"{level!r} is not one of {', '.join((*LEVELS, FACTS))}")


class Baseline(Snapshot, kw_only=True):
    """`events` counts those of the log that it was made from. The first release did not write `made_by`."""

    events: int
    made_by: str = ""


class Fixture(Struct):
    """With no baseline or no expectations, it is new: `--update` makes them."""

    folder: Path
    log: Recording
    exchanges: list[Exchange]
    baseline: Baseline | None
    expectations: Expectations | None


def find(paths: Iterable[Path]) -> list[Path]:
    """The fixtures at or below each path. A folder whose name starts with `_` or `.` is only found if it is named."""
    found: list[Path] = []
    for path in paths:
        path = path.parent if path.name in FILES and path.is_file() else path
        if not path.is_dir():
            raise FixtureError(f"{path} is not a folder" if path.exists() else f"{path} does not exist")
        below = []
        for folder, folders, files in os.walk(path, onerror=_unreadable):
            folders[:] = sorted(name for name in folders if name[0] not in "_.")
            # One that has lost its events must fail, and not be passed over.
            if EVENTS in files or len(set(files) & set(FILES)) > 1:
                below.append(Path(folder))
        if not below:
            raise FixtureError(f"there is no fixture in {path}: no folder there has an {EVENTS}")
        found += below
    return list(dict.fromkeys(found))


def _unreadable(error: OSError) -> None:
    raise FixtureError(f"{error.filename}: {error.strerror}")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        advice = "" if path.name == EVENTS else "; restore it, or make it with `memfold drift --update`"
        raise FixtureError(f"{path} is missing{advice}") from None
    except OSError as error:
        raise FixtureError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise FixtureError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise FixtureError(f"{path}: {str(error).replace('$.', '')}") from None


def load(folder: Path, *, complete: bool = True) -> Fixture:
    """Unless `complete`, only the events have to be there."""

    def read(name: str, parse: Callable[[str], Any], convert: Callable[[dict[str, Any]], Any]) -> Any:
        with _naming(path := folder / name):
            if not complete and not path.exists():
                return None
            values = parse(path.read_text(encoding="utf-8-sig"))
            if not isinstance(values, dict) or "format" not in values:
                raise ValueError("it does not state its format, so it is damaged or not a fixture's")
            if (found := values.pop("format")) != FORMAT:
                raise ValueError(f"it has format {found!r}, and this memfold reads {FORMAT}; upgrade memfold")
            return convert(values)

    with _naming(folder / EVENTS):
        records = _records(folder / EVENTS)
    return Fixture(
        folder,
        read(SETTINGS, tomllib.loads, lambda values: _log(records, values)) or _log(records, {}),
        read(ANSWERS, json.loads, _exchanges) or [],
        read(BASELINE, json.loads, lambda values: msgspec.convert(values, Baseline)),
        read(EXPECTATIONS, tomllib.loads, lambda values: msgspec.convert(values, Expectations)),
    )


def _records(path: Path) -> list[Record]:
    """An event's log time is its `logged`, or else its own time. Log time never goes back."""
    with open_text(path) as file:
        rows = ["", *file]
        file.seek(0)
        found = list(reading.read(file, "session"))
    records: list[Record] = []
    for each in found:
        if isinstance(each, Problem):
            raise ValueError(f"line {each.line}: {each.cause}" if each.line else each.cause)
        draft, last = each.draft, records[-1].logged if records else -times.NEVER
        time = draft.time if draft.time is not None else last if records else _UNDATED
        try:
            given = each.exported and '"logged"' in rows[each.line] and json.loads(rows[each.line]).get("logged")
            logged = max(last, times.micros(given) if given else time)
        except ValueError as error:
            raise ValueError(f"line {each.line}: {error}") from None
        id = draft.id or f"line-{each.line}"
        records.append(Record(id, draft.kind, codec.pack(draft.data, draft.meta), time, logged, each.session))
    if not records:
        raise ValueError("it has no events")
    return records


def _log(records: list[Record], values: dict[str, Any]) -> Recording:
    until = values.pop("until", None)
    parsed = settings.parse(values)
    if others := values.keys() - {*parsed.policy.flat(), "projections"}:
        raise InvalidInput(f"the setting {min(others)!r} has no bearing on a replay; remove it")
    built_in.layout(parsed.projections)
    return Recording(records, parsed.policy, parsed.projections, None if until is None else times.micros(until))


class _Answers(Struct, forbid_unknown_fields=True):
    prompts: dict[str, list[str]]
    answers: list[dict[str, Any]]


def _exchanges(values: dict[str, Any]) -> list[Exchange]:
    stored = msgspec.convert(values, _Answers)
    whole = [each | {"prompt": stored.prompts.get(str(each.get("prompt")))} for each in stored.answers]
    exchanges = msgspec.convert(whole, list[Exchange])
    for each in exchanges:
        if (each.reply, each.guarded, each.failure).count(None) != 2:
            raise ValueError(f"the answer for {each.about} needs one of reply, guarded and failure")
        if each.guarded is not None and level_of(each.about) in LEVELS:
            msgspec.convert(each.guarded, Summarised)
    return exchanges


def write_events(folder: Path, records: Iterable[Record]) -> None:
    rows, last = [], -times.NEVER
    for record in records:
        row = export_line(record.open())
        if record.logged != max(last, record.time):
            row = f'{row[:-1]}, "logged": "{times.moment(record.logged).isoformat()}"}}'
        rows.append(row)
        last = max(last, record.logged)
    _write(folder / EVENTS, "\n".join(rows))


def write_settings(folder: Path, log: Recording) -> None:
    """Only what is not a default is written, so that a fixture also meets the defaults of a new release."""
    default = settings.parse({}).policy.flat() | {"projections": (), "until": None}
    values = log.policy.flat() | {"projections": log.projections}
    values["until"] = log.until and times.moment(log.until).isoformat()
    changed = {name: value for name, value in values.items() if value != default[name]}
    _write(folder / SETTINGS, _assignments({"format": FORMAT} | changed))


def write_expectations(folder: Path, expected: Expectations, comment: str = "") -> None:
    parts = [comment + _ADVICE + _assignments({"format": FORMAT}), f"[ceilings]\n{_assignments(expected.ceilings)}"]
    for name in ("keep", "never", "context", "briefing", "recall"):
        parts += [f"[[{name}]]\n{_assignments(msgspec.to_builtins(each))}" for each in getattr(expected, name)]
    _write(folder / EXPECTATIONS, "\n\n".join(parts))


def write_results(folder: Path, exchanges: Iterable[Exchange], baseline: Baseline) -> None:
    prompts, answers = {}, []
    for each in exchanges:
        prompts[name := fingerprint(*each.prompt, size=4).hex()] = each.prompt
        answers.append(msgspec.to_builtins(each) | {"prompt": name})
    _write(folder / ANSWERS, _json({"format": FORMAT, "prompts": prompts, "answers": answers}))
    _write(folder / BASELINE, _json({"format": FORMAT} | msgspec.to_builtins(baseline)))


def _assignments(values: dict[str, Any], between: str = "\n") -> str:
    """JSON's strings, numbers and arrays are TOML's too."""
    shown = {
        name: f"{{ {_assignments(value, ', ')} }}" if isinstance(value, dict) else json.dumps(value, ensure_ascii=False)
        for name, value in values.items()
    }
    return between.join(f"{name} = {value}" for name, value in shown.items()).replace("\x7f", "\\u007f")


def _json(value: Any, indent: str = "") -> str:
    """A summary's line, a claim or a row stands on one line, so that a change to it is one line of a diff."""
    flat, inner = json.dumps(value, ensure_ascii=False), indent + " "
    if len(flat) <= 80 or not isinstance(value, dict | list | tuple) or (isinstance(value, dict) and "text" in value):
        return flat
    if isinstance(value, dict):
        rows, ends = [f"{_json(key)}: {_json(item, inner)}" for key, item in value.items()], "{}"
    elif len({type(item) for item in value}) > 1:
        return flat
    else:
        rows, ends = [_json(item, inner) for item in value], "[]"
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(rows) + f"\n{indent}{ends[1]}"


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(mode=private.FOLDER_MODE, parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        with private.open_file(partial, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.write(text + "\n")
        partial.replace(path)
    except OSError as error:
        raise FixtureError(f"cannot write {path}: {error.strerror}") from None
