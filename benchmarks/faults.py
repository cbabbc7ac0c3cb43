"""The long fault run: python benchmarks/faults.py [--postgres | --sentinel] [--faults N]. It exits 1 on a problem."""

import argparse
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.faults import TIMEOUT, BehindSentinel, OneServer, ThreeMasters
from support.postgres_faults import BehindPgBouncer, SharedArchive

SHARES = {OneServer: 0.6, ThreeMasters: 0.4, SharedArchive: 0.5, BehindPgBouncer: 0.5, BehindSentinel: 1}


def listed(counts):
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items(), key=str)) or "none"


def drive(kind, options):
    def may_begin(number, fault):
        print(f"{time.strftime('%X')} {kind.__name__} {number}: {fault}, at {driver.events:,} events", file=sys.stderr)
        return not (options.stop_file and options.stop_file.exists())

    folder = Path(tempfile.mkdtemp(prefix="memfold-faults-"))
    print(f"{kind.__name__}: the workers' logs are in {folder}, which is kept if the run fails", file=sys.stderr)
    with kind(folder, options.seed) as driver:
        faults, events = round(options.faults * SHARES[kind]), round(options.events * SHARES[kind])
        found = driver.drive(faults, events, may_begin=may_begin)
    print(f"{kind.__name__}: {found.events:,} events, {found.faults.total()} faults: {listed(found.faults)}")
    print(f"  appends refused: {found.refusals:,}; slowest: {found.slowest:.2f} s at a {TIMEOUT:g} s timeout")
    print(f"  back after a failover: in {found.slowest_return:.1f} s at most")
    print(f"  lost by Redis: {listed(found.lost)}\n  incidents: {listed(found.incidents)}")
    if found.changes:
        print(f"  shards: {listed(found.changes)}")
    print(f"  problems: {len(found.problems)}", *found.problems[:20], sep="\n    ", flush=True)
    if not found.problems:
        shutil.rmtree(folder)
    return bool(found.problems)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--events", type=int, default=100_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--stop-file", type=Path, help="once it exists, begin no more faults and check what there is")
    parser.add_argument("--postgres", action="store_true", help="three workers that share an archive in Postgres")
    parser.add_argument("--sentinel", action="store_true", help="a master and a replica behind three Sentinels")
    options = parser.parse_args()
    kinds = (SharedArchive, BehindPgBouncer) if options.postgres else (OneServer, ThreeMasters)
    kinds = (BehindSentinel,) if options.sentinel else kinds
    with ProcessPoolExecutor(len(kinds)) as pool:
        return any(pool.map(drive, kinds, [options] * len(kinds)))


if __name__ == "__main__":
    sys.exit(main())
