"""The JSON values of a file: one a line, or one for the whole of it."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from memfold.engine.settings import MIB
from memfold.replay.transcripts.found import Problem

LARGEST_DOCUMENT = 256 * MIB


def open_text(path: Path) -> IO[str]:
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def parse(text: str, line: int) -> Any:
    if len(text) > LARGEST_DOCUMENT:
        return Problem(line, f"it is over {LARGEST_DOCUMENT // MIB} MiB; write one message or run a line")
    try:
        if "\0" in text[:8]:
            raise UnicodeError
        text.encode()
        return json.loads(text, strict=False)
    except UnicodeError:
        return Problem(line, "it is not UTF-8 text; unpack it if it is compressed, or save it as UTF-8")
    except json.JSONDecodeError as error:
        return Problem(
            line + error.lineno - 1, f"it is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        )
    except (ValueError, RecursionError):
        return Problem(line, "it is nested too deeply, or holds too long a number")


def rows(file: IO[str]) -> Iterator[tuple[int, Any]]:
    """One JSON value a line, or one for the whole file."""
    first = True
    for line, text in enumerate(iter(partial(file.readline, LARGEST_DOCUMENT + 1), ""), 1):
        if not (text := text.strip()):
            continue
        row = parse(text, line)
        if first and isinstance(row, Problem) and text[0] in "[{":
            resume = file.tell()
            whole = parse(f"{text}\n{file.read(LARGEST_DOCUMENT)}", line)
            if not isinstance(whole, Problem) or text in ("[", "{") or text[0] == "[":
                yield whole.line if isinstance(whole, Problem) else line, whole
                return
            file.seek(resume)
        first = False
        yield line, row
