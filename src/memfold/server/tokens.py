"""Bearer tokens, each of which belongs to one tenant."""

import re
import tomllib
from hashlib import sha256
from pathlib import Path

from memfold.engine.errors import InvalidInput
from memfold.engine.events import check_name

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{20,512}")


class Tokens:
    """Kept by hash, so the time that a look-up takes says nothing about a token."""

    def __init__(self, of_tenant: dict[str, object]) -> None:
        self._tenants: dict[bytes, str] = {}
        for tenant, given in of_tenant.items():
            check_name("a tenant", tenant)
            if isinstance(given, dict):
                raise InvalidInput(f'{tenant!r} is a table; write tenant = "token", and quote a name that has a dot')
            for token in given if isinstance(given, list) else [given]:
                if not isinstance(token, str) or not _TOKEN.fullmatch(token := token.strip()):
                    raise InvalidInput(
                        f"a token of {tenant!r} is not 20 to 512 letters, digits and ._~+/=-; "
                        "make one with `openssl rand -hex 24`"
                    )
                if (other := self._tenants.setdefault(sha256(token.encode()).digest(), tenant)) != tenant:
                    raise InvalidInput(f"{other!r} and {tenant!r} have the same token; a token belongs to one tenant")
        if not self._tenants:
            raise InvalidInput('there are no tokens; write a line tenant = "token" for each tenant')

    def tenant_of(self, authorization: str) -> str | None:
        scheme, _, token = authorization.partition(" ")
        return self._tenants.get(sha256(token.strip().encode()).digest()) if scheme.lower() == "bearer" else None


def read(path: Path) -> Tokens:
    try:
        return Tokens(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    except (OSError, ValueError) as error:
        raise InvalidInput(f'cannot read {path} as UTF-8 lines of tenant = "token": {error}') from None
