"""The settings of the user's own store, which differ from those of a store that a program names."""

import os
from contextlib import suppress
from typing import Any

from memfold.embedded.projects import is_user_store, shared_redis, user_settings
from memfold.engine import times
from memfold.engine.errors import InvalidInput
from memfold.engine.redis.connection import SCHEMES
from memfold.engine.settings import Settings, merged
from memfold.projections import settings

_LINGER = 3600
"""In seconds. Longer than `chunk_idle`, so that the last chunk of a session that was left open is summarised."""


def is_own(store: str | None) -> bool:
    """Whether that store, or else the one that the environment names, is the user's own."""
    place = store or os.environ.get("MEMFOLD_STORE")
    return bool(place and is_user_store(place))


def load(arguments: dict[str, Any]) -> Settings:
    """The user's store serves every project, so no project's memfold.toml may choose its model, retention or code."""
    if not is_own(arguments.get("store")):
        return settings.load(**arguments)
    defaults = {"linger": _LINGER, "redact": "all", "timezone": _machines_timezone()}
    values = merged(defaults | settings.named(user_settings()), arguments)
    if (url := shared_redis()) and not url.lower().startswith(SCHEMES):
        raise InvalidInput(f"`store` in {user_settings()} must be a redis://, rediss:// or unix:// URL")
    return settings.parse(values | ({"store": url} if url else {}))


def _machines_timezone() -> str:
    """Its IANA name. UTC if it has none."""
    for given in (os.environ.get("TZ", "").removeprefix(":"), os.path.realpath("/etc/localtime")):
        with suppress(InvalidInput):
            return times.zone(given.rpartition("zoneinfo/")[2].rpartition("zoneinfo.default/")[2]).key
    return "UTC"
