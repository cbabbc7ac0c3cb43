"""A program in a pseudo-terminal, used as a person would use it."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
import threading
import time
from contextlib import suppress

from support import eventually

_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}
"""A program asks its terminal where the cursor is, and what it can do."""
_CONTROL = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")


class Terminal:
    """A context manager, which ends the program if it still runs."""

    def __init__(self, words, cwd, environment):
        self._own, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, words)],
            cwd=cwd,
            env=environment | {"TERM": "xterm-256color"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        )
        os.close(theirs)
        self._printed = b""
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with suppress(OSError):  # The program has ended.
            while data := os.read(self._own, 65536):
                self._printed += data
                for question, answer in _ANSWERS.items():
                    os.write(self._own, answer * data.count(question))

    @property
    def printed(self):
        return _CONTROL.sub("", self._printed.decode(errors="replace"))

    def wait_for(self, text):
        """Spaces do not count, since a program may move the cursor in their place."""
        try:
            eventually(lambda: "".join(text.split()) in "".join(self.printed.split()), 120)
        except AssertionError:
            raise AssertionError(f"{text!r} is not in:\n{self.printed[-3000:]}") from None

    def enter(self, line):
        os.write(self._own, line.encode())
        time.sleep(1)  # A return that follows at once counts as part of a paste.
        os.write(self._own, b"\r")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self._own)
