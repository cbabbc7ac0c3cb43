"""The command that a coding agent runs at each hook. It must load little, as the agent waits for it."""

import click

from memfold.hooks import entry


# To a coding agent, the exit code of wrong usage means "block this prompt".
@click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
def hook() -> None:
    """Handle one event of Claude Code or Codex, given as JSON on stdin. It always exits with 0.

    `memfold install` has the client run it.
    """
    entry.run()
