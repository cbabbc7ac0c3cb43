"""Bearer tokens, each of which belongs to one tenant."""

import json
import re
import secrets
import tomllib
from hashlib import sha256
from pathlib import Path

import structlog
from msgspec import Struct

from memfold.engine import private
from memfold.engine.errors import InvalidInput, MemfoldError
from memfold.engine.events import check_name, fingerprint

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{20,512}")

logger = structlog.get_logger()


class Grant(Struct, frozen=True):
    tenant: str
    read_only: bool = False


def _entry(tenant: str, given: object) -> tuple[str, Grant]:
    fields = given if isinstance(given, dict) else {"token": given}
    token, read_only = fields.get("token"), fields.get("read_only", False)
    if fields.keys() - {"token", "read_only"} or not isinstance(read_only, bool):
        raise InvalidInput(
            f'write {tenant} = "token" or {tenant} = {{ token = "token", read_only = true }}, '
            "and quote a name that has a dot"
        )
    if not isinstance(token, str) or not _TOKEN.fullmatch(token.strip()):
        raise InvalidInput(
            f"a token of {tenant!r} is not 20 to 512 letters, digits and ._~+/=-; make one with `openssl rand -hex 24`"
        )
    return token, Grant(tenant, read_only)


def _hash(token: str) -> bytes:
    """Tokens are kept by hash, so the time that a look-up takes says nothing about one."""
    return sha256(token.strip().encode()).digest()


def _grants(of_tenant: dict[str, object]) -> dict[bytes, Grant]:
    found: dict[bytes, Grant] = {}
    for tenant, given in of_tenant.items():
        check_name("a tenant", tenant)
        for each in given if isinstance(given, list) else [given]:
            token, grant = _entry(tenant, each)
            other = found.setdefault(_hash(token), grant)
            if other.tenant != tenant:
                raise InvalidInput(
                    f"{other.tenant!r} and {tenant!r} have the same token; a token belongs to one tenant"
                )
            if other != grant:
                raise InvalidInput(f"{tenant!r} has the same token twice, once as read-only; keep one of them")
    return found


class Tokens:
    """Those in a file. It is read again when it changes, so a token is revoked without a restart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = self._stamp()
        self._grants = self._read()
        if not self._grants:
            raise InvalidInput(f'{path}: there are no tokens; write a line tenant = "token" for each tenant')

    def _stamp(self) -> tuple[int, int, int] | None:
        """None for what cannot be read again, such as a pipe or a file that is gone."""
        try:
            found = self._path.stat()
        except OSError:
            return None
        return (found.st_ino, found.st_ctime_ns, found.st_size) if self._path.is_file() else None

    def _read(self) -> dict[bytes, Grant]:
        try:
            return _grants(tomllib.loads(self._path.read_text(encoding="utf-8-sig")))
        except InvalidInput as error:
            raise InvalidInput(f"{self._path}: {error}") from None
        except (OSError, ValueError) as error:
            raise InvalidInput(f'cannot read {self._path} as UTF-8 lines of tenant = "token": {error}') from None

    def grant_of(self, authorization: str) -> Grant | None:
        if (version := self._stamp()) and version != self._version:
            self._version = version
            try:
                self._grants = self._read()
            except InvalidInput as error:
                logger.error(f"{error}. The tokens from before this change stay in force")
        scheme, _, token = authorization.partition(" ")
        return self._grants.get(_hash(token)) if scheme.lower() == "bearer" else None


class OwnToken(Tokens):
    """The token of a server that was given none. It is made once for a store and tenant, in a file of its own."""

    def __init__(self, folder: Path, store: str, tenant: str) -> None:
        self.path = folder / fingerprint(json.dumps([store, tenant])).hex()
        self._tenant = tenant
        try:
            private.own_folder(folder)
            with private.file_lock(folder / ".lock"), private.open_file(self.path, "a") as file:
                if not file.tell():
                    file.write(secrets.token_hex(24) + "\n")
        except OSError as error:
            raise MemfoldError(f"cannot keep a token in {folder}: {error.strerror}; give --tokens FILE") from None
        super().__init__(self.path)

    def _read(self) -> dict[bytes, Grant]:
        try:
            token = self.path.read_text(encoding="utf-8-sig").strip()
            grants = _grants({self._tenant: token})
        except (OSError, ValueError, InvalidInput):
            raise InvalidInput(f"{self.path} holds no token; delete it, and the next start makes one") from None
        self.token = token
        return grants
