"""The memfold command. It exits with 0 for success, 1 for a failed check or operation, and 2 for wrong usage."""

import sys
import warnings
from importlib import import_module

import click

from memfold.engine.errors import InvalidInput, MemfoldError

# Each command is the function of its name in a module here, which is loaded only when it is needed.
_MODULES = {
    "demo": "demo",
    "install": "install",
    "hook": "hook",
    "import": "transfer",
    "export": "transfer",
    "sessions": "reading",
    "context": "reading",
    "tail": "reading",
    "summary": "reading",
    "attempts": "reading",
    "standup": "everyday",
    "open": "everyday",
    "why": "everyday",
    "facts": "facts",
    "remember": "facts",
    "revise": "facts",
    "withdraw": "facts",
    "briefing": "facts",
    "recall": "facts",
    "scan": "erasing",
    "forget": "erasing",
    "worker": "operating",
    "status": "operating",
    "retry": "operating",
    "rebuild": "rebuilding",
    "verify": "rebuilding",
    "drift": "drift",
    "doctor": "doctor",
    "backup": "backup",
    "restore": "backup",
    "stop": "own_store",
    "exclude": "own_store",
    "serve": "serve",
    "mcp": "mcp",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        found = vars(import_module(f"{__name__}.{_MODULES[cmd_name]}")).values()
        return next(each for each in found if isinstance(each, click.Command) and each.name == cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
        try:
            return super().invoke(ctx)
        except MemfoldError as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(2 if isinstance(error, InvalidInput) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="memfold")
def main() -> None:
    """Bounded, lossless, replayable memory for long-running LLM agents."""
