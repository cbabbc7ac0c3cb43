"""The commands that look after the user's own store: what stays out of it, and stopping it."""

from pathlib import Path

import click

from memfold import InvalidInput
from memfold.cli.common import say, store_option
from memfold.embedded import client, projects
from memfold.engine.redis.connection import SCHEMES
from memfold.hooks import exclusions
from memfold.projections import settings


@click.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--undo", is_flag=True, help="Take the folder off the list.")
@click.option("--list", "listing", is_flag=True, help="Print the excluded folders.")
def exclude(folder: Path | None, undo: bool, listing: bool) -> None:
    """Keep this project, or FOLDER's and all below it, out of your store."""
    if listing:
        for each in projects.exclusions():
            say(each)
        return
    folder = folder or Path()
    root = projects.project_root(folder)
    if undo:
        for each in {root, folder.resolve()}.intersection(projects.exclusions()):
            exclusions.note(each)
        if not projects.include([root, folder.resolve()]) and not projects.excluded_by(folder):
            raise InvalidInput(f"{root} is not excluded")
        if above := projects.excluded_by(folder):
            raise InvalidInput(f"{root} is still excluded, as part of {above}; name that folder")
        say(f"{root} is no longer excluded. Hooks log what is said there from now on.")
    elif not folder.is_dir():
        raise InvalidInput(f"there is no folder {folder}")
    elif str(root).strip().splitlines() != [str(root)]:
        raise InvalidInput(f"{str(root)!r} cannot stand on a line of the list; exclude the folder above it")
    else:
        projects.exclude(root)
        say(f"{root} is excluded: nothing is logged or recalled there.")
        if projects.user_store().is_dir():
            say(f"To erase what was logged before: memfold forget --whole-scope --scope {projects.scope_of(root)}")


@click.command()
@store_option
def stop(store: str | None) -> None:
    """Stop an embedded store that lingers, once it has archived all. The next use starts it again."""
    place = store or settings.load().store
    if place.lower().startswith(SCHEMES):
        raise InvalidInput("only a store in a folder can be stopped; end a Redis's worker with SIGTERM")
    folder = Path(place).expanduser().resolve()
    say(f"Stopped the store in {folder}" if client.stop(folder) else f"No store is running in {folder}")
