"""The backup command."""

import os
from pathlib import Path

import click
from rich.filesize import decimal

from memfold import InvalidInput, Memory, StoreError
from memfold.cli.common import count, json_option, print_json, say, store_option
from memfold.client.operator import Operator
from memfold.engine.archive.backup import ARCHIVE, copy


def _folders_of(store: str | None) -> list[Path]:
    """The shards' folders, once all that was appended so far is in them."""
    with Memory(store) as memory:
        found = Operator(memory).ask_shards("location", tuple[str, bytes] | None)
    shards = [(host, Path(os.fsdecode(folder))) for host, folder in filter(None, found.values())]
    for host, folder in shards:
        if host != os.uname().nodename or not os.access(folder / ARCHIVE, os.R_OK):
            raise StoreError(f"{folder} is on {host} and cannot be read here; run `memfold backup --data` there")
    return [folder for _, folder in shards]


@click.command()
@click.argument("target", type=click.Path(path_type=Path))
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Copy this worker's folder, and ask no Redis.",
)
@store_option
@click.option("--tenant", hidden=True, expose_value=False)
@click.option("--scope", hidden=True, expose_value=False)
@json_option
def backup(target: Path, data: Path | None, store: str | None, as_json: bool) -> None:
    """Copy the archives into the new folder TARGET, while the store runs.

    To restore, open a copy of TARGET as a store, or give it to `memfold worker --data`.
    """
    shards = sorted(file.parent for file in data.glob(f"shard-*/{ARCHIVE}")) if data else _folders_of(store)
    if not shards:
        raise InvalidInput(f"{data or 'the store'} holds no archive, so there is nothing to back up")
    held = copy(shards, target.absolute())
    if as_json:
        print_json({"target": str(target), **held})
    else:
        say(f"{target}: {count(held['events'], 'event')} in {count(held['shards'], 'shard')}, {decimal(held['bytes'])}")
