"""Old copies of rows in the unused middle of a page, which `secure_delete` leaves there.

When SQLite rearranges a page it moves rows without clearing where they were, and a later delete zeroes only the new
place: about one deleted row in 700 stays readable. VACUUM would clear them by rewriting the whole file. Instead, each
commit's pages are looked at in the write-ahead log, and an erasure zeroes the unused part of the few that need it.
"""

import os
import struct
from pathlib import Path

_LOG_HEADER, _FRAME_HEADER = 32, 24
_FRAMES_A_READ = 64
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By the first byte of a b-tree page."""
_MOST_PAGES = 2**25
"""In a larger file the first byte of an overflow page could pass for that of a b-tree page."""
_LOCKED_BYTE = 2**30


class Remnants:
    """`pages` is None while it is not known which pages hold any, as after a crash. Then only VACUUM helps."""

    def __init__(self, path: Path, page_size: int, pages: list[int] | None) -> None:
        self.pages = None if pages is None else set(pages)
        self._path, self._size = path, page_size
        self._salt, self._read = b"", _LOG_HEADER
        self._file: int | None = None

    def note_commit(self) -> None:
        """Look at the pages that were written since the last call."""
        try:
            log = os.open(f"{self._path}-wal", os.O_RDONLY)
        except FileNotFoundError:
            return
        try:
            if (salt := os.pread(log, 8, 16)) != self._salt:  # The log has started again.
                self._salt, self._read = salt, _LOG_HEADER
            self._note_frames(log)
        finally:
            os.close(log)

    def _note_frames(self, log: int) -> None:
        frame, offset = _FRAME_HEADER + self._size, self._read
        while len(data := os.pread(log, frame * _FRAMES_A_READ, offset)) >= frame:
            for at in range(0, len(data) - frame + 1, frame):
                number, pages_at_commit, salt = struct.unpack_from(">II8s", data, at)
                if salt != self._salt:
                    return
                offset += frame
                if pages_at_commit:  # Frames after the last commit were rolled back, and will be written over.
                    self._read = offset
                if pages_at_commit >= _MOST_PAGES:
                    self.pages = None
                if self.pages is not None and self._gap(number, data, at + _FRAME_HEADER):
                    self.pages.add(number)

    def _gap(self, number: int, data: bytes, start: int) -> range | None:
        """The unused middle of the page at `start`, if it is a b-tree page and anything stands there."""
        header = _HEADER_BYTES.get(data[start])
        if not header or self._is_pointer_map(number):
            return None
        cells, content = struct.unpack_from(">HH", data, start + 3)
        gap = range(header + 2 * cells, min(content, self._size))
        return gap if data.count(0, start + gap.start, start + gap.stop) < len(gap) else None

    def _is_pointer_map(self, number: int) -> bool:
        """One that would fall on the page of the locked byte comes after it."""
        return (number - 2) % (self._size // 5 + 1) == 0 or number == _LOCKED_BYTE // self._size + 2

    def clear(self) -> None:
        """The log must be empty, and the caller must hold the write lock."""
        if not self.pages:
            return
        if self._file is None:  # It stays open, since closing it would drop SQLite's own locks on the file.
            self._file = os.open(self._path, os.O_RDWR)
        for number in self.pages:
            start = (number - 1) * self._size
            page = os.pread(self._file, self._size, start)
            if len(page) == self._size and (gap := self._gap(number, page, 0)):
                os.pwrite(self._file, bytes(len(gap)), start + gap.start)
        os.fsync(self._file)
        self.pages = set()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
