"""What a door says when the extra that it needs is not installed."""

from importlib.util import find_spec

from memfold.engine.errors import MemfoldError


class _MissingExtra(MemfoldError, ImportError):
    """An ImportError too, as importing an integration raises it."""


def require(extra: str, *modules: str) -> None:
    """Call it before importing the top-level `modules`, which `extra` installs."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise _MissingExtra(
            f"this needs the {extra!r} extra, as {missing[0]} is not installed: "
            f"in memfold's checkout, run: pip install '.[{extra}]'"
        )
