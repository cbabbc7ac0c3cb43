"""Installs conda-forge's valkey-server into the folder that is its argument."""

import asyncio
import sys
from pathlib import Path

import rattler


async def fetch(prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], ["valkey-server"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
    (prefix / "complete").touch()


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
