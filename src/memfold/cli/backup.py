"""The commands that back up a store, and restore one into Postgres."""

import os
from contextlib import closing
from pathlib import Path

import click
from rich.filesize import decimal

from memfold import InvalidInput, Memory, StoreError, extras
from memfold.cli.common import count, json_option, print_json, say, store_option
from memfold.client.operator import Operator
from memfold.engine.archive.backup import ARCHIVE, copy
from memfold.engine.redis.connection import SCHEMES
from memfold.migrations import migrate_tables
from memfold.projections import questions, settings


def _locations(store: str | None) -> list[tuple[str, Path]]:
    """Each shard's machine and folder, once it has all that was appended so far. One in Postgres has no machine."""
    with Memory(store, buffer=0) as memory:
        found = Operator(memory).ask_shards(questions.Location())
    return [(host, Path(os.fsdecode(folder))) for host, folder in filter(None, found.values())]


def _folders_of(store: str | None) -> list[Path]:
    for host, folder in (shards := _locations(store)):
        if not host:
            raise InvalidInput("this store's archive is in Postgres; give its URL in --archive or MEMFOLD_ARCHIVE")
        if host != os.uname().nodename or not os.access(folder / ARCHIVE, os.R_OK):
            raise StoreError(f"{folder} is on {host} and cannot be read here; run `memfold backup --data` there")
    return [folder for _, folder in shards]


def _from_postgres(url: str, target: Path) -> dict[str, int]:
    extras.require("postgres", "psycopg", "psycopg_pool")
    from memfold.engine.archive.postgres import transfer
    from memfold.engine.archive.postgres.database import Database

    with closing(Database(url, timeout=transfer.PATIENCE)) as database:
        return transfer.back_up(database, target)


def _tell(target: str, held: dict[str, int], as_json: bool) -> None:
    if as_json:
        print_json({"target": target, **held})
    else:
        say(f"{target}: {count(held['events'], 'event')} in {count(held['shards'], 'shard')}, {decimal(held['bytes'])}")


@click.command()
@click.argument("target", type=click.Path(path_type=Path))
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Copy this worker's folder, and ask no Redis.",
)
@click.option("--archive", metavar="URL", help="Copy from this Postgres, and with no --store ask no Redis.")
@store_option
@json_option
def backup(target: Path, data: Path | None, archive: str | None, store: str | None, as_json: bool) -> None:
    """Copy the archives into the new folder TARGET, while the store runs.

    To restore, open a copy of TARGET as a store, or give it to `memfold worker --data` or `memfold restore`.
    """
    if data and archive:
        raise click.UsageError("give --data or --archive, not both")
    chosen = {} if data or archive else settings.named()
    if url := archive or chosen.get("archive"):
        redis = store or chosen.get("store", "")
        if redis.lower().startswith(SCHEMES) and any(host for host, _ in _locations(redis)):
            raise InvalidInput("this store's workers keep the archive in their folders, not in Postgres")
        return _tell(str(target), _from_postgres(url, target.absolute()), as_json)
    shards = sorted(file.parent for file in data.glob(f"shard-*/{ARCHIVE}")) if data else _folders_of(store)
    if not shards:
        raise InvalidInput(f"{data or 'the store'} holds no archive, so there is nothing to back up")
    _tell(str(target), copy(shards, target.absolute()), as_json)


@click.command()
@click.argument("backups", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--archive", metavar="URL", help="The database, which must hold no archive. Default: MEMFOLD_ARCHIVE.")
@json_option
def restore(backups: tuple[Path, ...], archive: str | None, as_json: bool) -> None:
    """Load a backup, or a stopped worker's folder, into Postgres. Name one for each worker that the store had."""
    chosen = settings.load(**{"archive": archive} if archive else {})
    if not chosen.archive:
        raise click.UsageError("Missing option '--archive'. To restore into a folder, copy the backup there.")
    extras.require("postgres", "psycopg", "psycopg_pool")
    from memfold.engine.archive.postgres import transfer
    from memfold.engine.archive.postgres.database import Database

    with closing(Database(chosen.archive, timeout=transfer.PATIENCE)) as database:
        _tell(database.name, transfer.restore(backups, database, chosen.shards, migrate_tables), as_json)
