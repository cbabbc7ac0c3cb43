"""Rules and messages now last for ever by default. Releases up to 93381ba logged their own defaults as settings.

An event is folded under the policy that was logged before it, so those would go on applying to all that is stored.
"""

from typing import Any

from msgspec.structs import replace

from memfold.engine import codec
from memfold.engine.archive.interface import Archive
from memfold.engine.events import POLICY, SCOPE_SESSION
from memfold.engine.settings import Policy

_OLD_DEFAULTS = {"rule": 365, "message": 90}


def migrate(archive: Archive, policy: Policy) -> None:
    """A value that the worker is still configured with was the user's choice, and stays."""
    chosen = policy.tuning.get("lifetimes", {})
    defaults = {name: days for name, days in _OLD_DEFAULTS.items() if chosen.get(name) != days}

    def converted(flat: dict[str, Any]) -> dict[str, Any]:
        lifetimes = flat.get("lifetimes", {})
        lifted = {name: None for name, days in defaults.items() if lifetimes.get(name) == days}
        return flat | {"lifetimes": lifetimes | lifted} if lifted else flat

    def rebased(rebase: dict[str, Any] | None) -> dict[str, Any] | None:
        return rebase and rebase | {"policy": converted(rebase["policy"])}

    for stored in archive.scopes():
        changed = {}
        for record in archive.read(stored.id, SCOPE_SESSION):
            if record.kind == POLICY and (new := converted(old := record.open().data)) != old:
                changed[record.position] = replace(record, payload=codec.pack(new))
        if changed:
            with archive.writing():
                archive.replace(stored.id, SCOPE_SESSION, changed)
                archive.update_scope(stored.id, policy=None)  # The worker's is logged with the next event.
    archive.set_note("rebase", rebased(archive.note("rebase")))
    archive.set_note("aside", {name: rebased(each) for name, each in archive.note("aside", {}).items()})
