"""The long fault run: python benchmarks/faults.py [--seed N] [--events N] [--faults N]. It exits 1 on any problem."""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.faults import TIMEOUT, OneServer, ThreeMasters

SHARES = {OneServer: 0.6, ThreeMasters: 0.4}


def listed(counts):
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items(), key=str)) or "none"


def drive(kind, options):
    with tempfile.TemporaryDirectory() as folder, kind(Path(folder), options.seed) as driver:
        found = driver.drive(round(options.faults * SHARES[kind]), round(options.events * SHARES[kind]))
    print(f"{kind.__name__}: {found.events:,} events, {found.faults.total()} faults: {listed(found.faults)}")
    print(f"  appends refused: {found.refusals:,}; slowest: {found.slowest:.2f} s at a {TIMEOUT:g} s timeout")
    print(f"  lost by Redis: {listed(found.lost)}\n  incidents: {listed(found.incidents)}")
    print(f"  problems: {len(found.problems)}", *found.problems[:20], sep="\n    ", flush=True)
    return bool(found.problems)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--events", type=int, default=100_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=200)
    with ProcessPoolExecutor(len(SHARES)) as pool:
        return any(pool.map(drive, SHARES, [parser.parse_args()] * len(SHARES)))


if __name__ == "__main__":
    sys.exit(main())
