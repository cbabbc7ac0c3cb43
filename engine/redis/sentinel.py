"""Reaching the master that Redis Sentinel names: `redis+sentinel://USER:PASSWORD@host:26379,other:26379/NAME/DB`."""

from typing import Any
from urllib.parse import unquote, urlsplit

SCHEMES = ("redis+sentinel://", "rediss+sentinel://")
FORM = "redis+sentinel://host:26379,other:26379/NAME"
_PORT = 26379
_TIMEOUT = 0.5
"""In seconds. A Sentinel that is silent for so long is passed over for the next."""


def client(module: Any, url: str, options: dict[str, Any]) -> Any:
    """A client of `module`, which is redis-py's blocking or asyncio one. Raises ValueError for a bad URL."""
    parts = urlsplit(url)
    login, at, hosts = parts.netloc.rpartition("@")
    name, _, database = parts.path.removeprefix("/").partition("/")
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not name or "@" in parts.path + parts.fragment or not all(place.hostname for place in places):
        raise ValueError
    of_master = options | module.connection.parse_url(f"redis://{login}{at}/{database}?{parts.query}")
    if parts.scheme.startswith("rediss"):
        of_master["ssl"] = True
    of_sentinels = {
        "username": of_master.pop("sentinel_username", None),
        "password": of_master.pop("sentinel_password", None),
        "socket_timeout": _TIMEOUT,
        "socket_connect_timeout": _TIMEOUT,
        "retry": options["retry"],
        **{option: value for option, value in of_master.items() if option.startswith("ssl")},
    }
    addresses = [(place.hostname, place.port or _PORT) for place in places]
    return module.Sentinel(addresses, sentinel_kwargs=of_sentinels).master_for(unquote(name), **of_master)


def sentinels(client: Any) -> list[Any]:
    """The clients of the Sentinels themselves, which closing the master's leaves open."""
    return list(client.connection_pool.sentinel_manager.sentinels)
