"""What it means for a client that the store runs with another process's settings."""

from msgspec.structs import astuple

from memfold.embedded.order import Order
from memfold.engine.settings import CLIENT_SETTINGS, Settings
from memfold.engine.times import NEVER
from memfold.projections import settings
from memfold.projections.settings import tuning

_WORKERS = [name for name in settings.NAMES if name not in CLIENT_SETTINGS or name == "redact"]


def _value(given: Settings, name: str) -> object:
    return getattr(given if name in Settings.__struct_fields__ else tuning(given), name)


def differing(wanted: Settings, running: Settings) -> list[str]:
    """Of the settings that the worker reads."""
    return [name for name in _WORKERS if _value(wanted, name) != _value(running, name)]


def unasked_model(name: str, own: Order, in_force: Order) -> str | None:
    """Describes the model of the setting `name`, if the store runs with one that is not this client's."""
    if not (model := getattr(in_force.settings, name)):
        return None
    if model != getattr(own.settings, name):
        return f"{name}={model!r}"
    return f"{name}={model!r} at another OPENAI_BASE_URL" if own.endpoint not in ("", in_force.endpoint) else None


def harms(own: Order, in_force: Order) -> list[str]:
    """What the store would do to this client's events that it has not asked for, and that cannot be undone."""
    wanted, running = own.settings, in_force.settings
    models = (unasked_model(name, own, in_force) for name in ("model", "embedding_model"))
    found = [f"{model}, which would be sent what you write" for model in models if model]
    days = running.retention_days
    if days and (wanted.retention_days is None or days < wanted.retention_days):
        found.append(f"retention_days={days:g}, which deletes raw events")
    if running.redact == "off" and wanted.redact == "views":  # With "all", a client masks its events itself.
        found.append('redact="off", which leaves secrets in summaries, facts and model requests')
    return found


def surprises(wanted: Settings, running: Settings) -> list[str]:
    """The other settings in force that forget sooner, and those asked for in vain."""
    found = []
    lifetimes = zip(astuple(tuning(running).lifetimes), astuple(tuning(wanted).lifetimes), strict=True)
    if any((theirs or NEVER) < (own or NEVER) for theirs, own in lifetimes):
        found.append("shorter lifetimes")
    if (facts := running.quota_of(wanted.tenant).facts) and facts != wanted.quota_of(wanted.tenant).facts:
        found.append(f"a quota of {facts:,} facts")
    if unmet := [name for name in differing(wanted, running) if _asks_for(wanted, name)]:
        found.append(f"other settings for {', '.join(unmet)}")
    return found


def _asks_for(wanted: Settings, name: str) -> bool:
    if name == "redact":
        return wanted.redact == "off"  # Only this needs the worker to agree.
    return _value(wanted, name) != _value(Settings(), name)
