"""Transcripts that could not be given a bookmark, because the disk was full.

A full disk still takes empty files, so the note is in their names: each has a piece of the scope and the path.
"""

import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from memfold.engine.events import fingerprint
from memfold.hooks import files

_PIECE = 100
"""In characters. Some file systems allow a name only 143."""


def note(transcript: Path, scope: str) -> None:
    whole = urlsafe_b64encode(os.fsencode(f"{scope}\0{transcript}\0")).decode()
    for start in range(0, len(whole), _PIECE):
        name = f"missed.{fingerprint(whole).hex()}.{start:05}.{whole[start : start + _PIECE]}"
        (files.made() / name).touch(0o600)


def noted() -> Iterator[tuple[Path, str]]:
    """Each transcript with its scope. Its note goes when the next is asked for, so mark it before that."""
    for _, group in groupby(sorted(files.folder().glob("missed.*.*.*")), lambda path: path.name.split(".")[1]):
        pieces = list(group)
        with suppress(ValueError):  # Some pieces are not there.
            whole = urlsafe_b64decode("".join(piece.name.split(".")[3] for piece in pieces))
            scope, transcript, _ = os.fsdecode(whole).split("\0")
            yield Path(transcript), scope
            for piece in pieces:
                piece.unlink(missing_ok=True)
