"""A client of an embedded store: it starts or joins the daemon, and holds it up while it is open."""

import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from memfold.embedded import differences
from memfold.embedded.locks import CLIENTS, DOOR, FINISHING, RUNNING, WAITING, Lock, held
from memfold.embedded.order import LOG, Order, is_outdated, last_order, launch
from memfold.embedded.server import answers, socket_path
from memfold.engine.errors import StoreError, Unavailable
from memfold.engine.redis import lua
from memfold.engine.settings import Settings

_LONGEST_CLOSE = 30
"""In seconds: longer than the daemon takes to notice a hang and stop in spite of it."""
_POLL = 0.01
_CALLER = 5
"""How many frames above a warning the call of `Memory()` is."""
_TO_AGREE = (
    "Give this process the same (in memfold.toml, for every process), close the other one, or use another folder"
)


def stop(folder: Path) -> bool:
    """Have a lingering daemon archive what is left and leave. False if there is none."""
    last = last_order(folder)
    if not last or not held(folder / RUNNING):
        return False
    deadline = time.monotonic() + _LONGEST_CLOSE + last.settings.model_timeout
    with Lock(folder / WAITING) as waiting, Lock(folder / DOOR) as door:
        waiting.share()
        while time.monotonic() < deadline:
            with door.if_free() as taken:
                if taken and not held(folder / RUNNING):
                    return True
                if taken and held(folder / CLIENTS):
                    raise StoreError(f"{folder} is open in another process, such as an agent's MCP server; close that")
            time.sleep(_POLL)
    raise Unavailable(f"the store in {folder} has not stopped; see its {LOG}")


def runs_other_code(folder: Path) -> bool:
    """Whether a daemon of another release serves the folder, as it does for as long as it has a client."""
    last = last_order(folder)
    return bool(last and held(folder / RUNNING) and is_outdated(last))


class Embedded:
    def __init__(self, settings: Settings) -> None:
        self.folder = Path(settings.store).expanduser().resolve()
        self.url = f"unix://{socket_path(self.folder)}"
        self.new = not self.folder.exists()
        for_worker = msgspec.structs.replace(settings, store=self.url, rewrite_aof=True)
        self._wanted = Order.of_this_process(for_worker, self.folder)
        self._in_force = self._wanted
        self._harms: list[str] = []
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lease = Lock(self.folder / CLIENTS)
        except OSError as error:
            raise StoreError(f"cannot keep a store in {self.folder}: {error.strerror}") from None
        try:
            self._open()
            self._weigh_settings()
        except BaseException:
            self._lease.close()
            raise

    def _open(self) -> None:
        limit = self._wanted.longest_start
        if last := last_order(self.folder):
            limit += last.settings.model_timeout  # Its daemon may be finishing model work.
        with Lock(self.folder / WAITING) as waiting:
            for _ in self._turns(limit):
                if not self._join():
                    waiting.share()
                elif self._serving():
                    waiting.release()  # Before the door opens, so that a new daemon is not sent away too.
                    return

    def _join(self) -> bool:
        """Take the lease, and learn which settings are in force. False while an earlier daemon has yet to leave."""
        self._lease.release()  # That of an earlier turn, which would count as a client's.
        last, running = last_order(self.folder), held(self.folder / RUNNING)
        # The order in a folder that was moved or copied names another socket.
        if last and last.settings.store == self.url and self._lease.held_by_another():
            self._in_force = last
        elif not running or (last and self._can_take_over(last)):
            self._in_force = self._wanted
        else:
            return False
        self._lease.share()
        self._lease.touch()  # A short visit falls between two of the daemon's looks.
        return True

    def _can_take_over(self, last: Order) -> bool:
        """A daemon that lingers, or stays on for model work, will do, if it is what this client would start."""
        same_places = (last.settings.store, last.endpoint) == (self.url, self._wanted.endpoint)
        same_settings = not differences.differing(self._wanted.settings, last.settings)
        stays = last.settings.linger > 0 or held(self.folder / FINISHING)
        return same_places and same_settings and stays and not is_outdated(last)

    def _serving(self) -> bool:
        """Start the daemon if there is none. False while its server restarts."""
        answering = answers(socket_path(self.folder))
        if held(self.folder / RUNNING):
            return answering
        if answering:  # The server of a killed daemon, or of a folder that was here before, on its way out.
            return False
        launch(self.folder, self._in_force)
        return True

    def _turns(self, seconds: float) -> Iterator[None]:
        """Yields with the door held, again and again. Raises when the time is up."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._check_folder()
            with Lock(self.folder / DOOR) as door, door.if_free() as taken:
                if taken:
                    yield
            time.sleep(_POLL)
        raise Unavailable(
            f"the store in {self.folder} was not ready within {seconds:g} s; see its {LOG}, and try again"
        )

    def _weigh_settings(self) -> None:
        wanted, running = self._wanted.settings, self._in_force.settings
        self._harms = differences.harms(self._wanted, self._in_force)
        if found := self._harms + differences.surprises(wanted, running):
            result = "This process may read, but not write" if self._harms else "Those stay in force"
            message = f"{self.folder} is already open with {'; '.join(found)}. {result}. {_TO_AGREE}"
            warnings.warn(message, stacklevel=_CALLER)

    @property
    def has_unasked_embedder(self) -> bool:
        """If so, this client's queries must not be embedded."""
        return bool(differences.unasked_model("embedding_model", self._wanted, self._in_force))

    def revive(self) -> None:
        """Start the daemon again if it has died, with the settings that it had, whichever client gave them."""
        if not self._lease.file.closed:
            for _ in self._turns(self._wanted.settings.timeout):
                if self._serving():
                    return

    def guard(self, command: tuple[Any, ...]) -> None:
        """Raises if the command is not to be sent."""
        self._check_folder()
        if self._harms and command[:2] == ("EVALSHA", lua.APPEND.sha):  # Every event is written by this script.
            harms = "; ".join(self._harms)
            raise StoreError(f"nothing was written, since {self.folder} is already open with {harms}. {_TO_AGREE}")

    def _check_folder(self) -> None:
        if not self._lease.in_place():
            raise StoreError(
                f"{self.folder} was moved, deleted or replaced while it was open, so its store has stopped. "
                "Close this memory, and open the folder where it is now"
            )

    def close(self) -> None:
        """The last client waits until all is archived and the files are closed, but only `timeout` for a model."""
        if self._lease.file.closed:
            return
        self._lease.close()
        if self._in_force.settings.linger:
            return
        started = time.monotonic()
        with suppress(StoreError, Unavailable, FileNotFoundError):  # The folder has gone, or the wait is over.
            for _ in self._turns(_LONGEST_CLOSE):
                if not held(self.folder / RUNNING) or held(self.folder / CLIENTS):
                    return
                if held(self.folder / FINISHING) and time.monotonic() - started > self._wanted.settings.timeout:
                    return
