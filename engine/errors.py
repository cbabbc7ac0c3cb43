"""Every error that memfold raises on purpose."""


class MemfoldError(Exception):
    """The root of all of memfold's errors."""


class InvalidInput(MemfoldError, ValueError):
    """An event, name, argument or setting cannot be accepted. Nothing was written."""


class NotFound(MemfoldError, LookupError):
    """No session, event or fact has that name."""


class Conflict(MemfoldError):
    """An event id was used again with different content. Nothing was written."""


class BacklogFull(MemfoldError):
    """Too much is waiting for the archive. The same call succeeds once the worker catches up."""


class QuotaExceeded(MemfoldError):
    """The tenant's archive is at its quota."""


class BudgetTooSmall(MemfoldError, ValueError):
    """The budget cannot hold the system prompt and the newest turn."""


class Unavailable(MemfoldError):
    """Redis or the shard's worker did not answer in time."""


class StoreError(MemfoldError):
    """The store cannot be used as it is: wrong folder, newer format, old server."""


class RedisUnavailable(Unavailable):
    """Redis itself cannot be reached, or takes no writes for now. This is the outage that a `buffer` rides out."""


class ArchiveUnavailable(Unavailable):
    """The worker cannot use the archive in Postgres for now. Its clients see a plain `Unavailable`."""


class Fenced(ArchiveUnavailable):
    """This worker no longer owns the shard. Nothing was written."""


class WentBack(Fenced):
    """Postgres has lost writes that it had confirmed to this worker, as after a failover."""


def by_name(name: str) -> type[MemfoldError]:
    """The class of an error that a worker sent back."""
    return next((kind for kind in MemfoldError.__subclasses__() if kind.__name__ == name), MemfoldError)
