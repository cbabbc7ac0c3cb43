"""How long a shard has no recall when its worker is killed, with the archive in Postgres."""

import statistics

from corpus import Data, endless, main
from deployment import QUERY, Deployment
from rig import show, timed

from memfold.engine.settings import Settings

_ASKED, _OTHER, _OTHERS, _KILLS = 2000, 500, 10, 3
_LARGE = 20_000


def _events(data: Data):
    return endless([event for run in data.support() for event in run])


def kill(data: Data) -> None:
    events, lease, medians = _events(data), Settings().lease, []
    with Deployment() as store:
        store.fill("asked", events, _ASKED)
        for start, stop in ((0, _OTHERS), (_OTHERS, 10 * _OTHERS)):
            for number in range(start, stop):
                store.fill(f"other-{number}", events, _OTHER)
            store.rest()
            whole, after = zip(*(store.kill_and_recall("asked") for _ in range(_KILLS)), strict=True)
            medians.append(statistics.median(whole))
            detail = f"median {medians[-1]:.2f} s, {statistics.median(after):.2f} s of it after the lease was taken"
            show(f"kill to recall, worst, {stop * _OTHER:,} other events (s)", max(whole), f"≤ {lease + 5}", detail)
    show("with ten times the other scopes' history", medians[1] / medians[0], "≤ 1.5")


def loading(data: Data) -> None:
    with Deployment() as store:
        store.fill("large", _events(data), _LARGE)
        store.rest()

        def first_recall(meanwhile=lambda: None) -> tuple[float, float]:
            store.hand_over(meanwhile)
            before = store.worker_seconds()
            return timed(store.memory.scoped("large").recall, QUERY), store.worker_seconds() - before

        loaded = first_recall()
        folded = first_recall(lambda: store.sql("DELETE FROM memfold.items WHERE shelf = 'checkpoints'"))
    detail = f"{loaded[0]:.2f} and {folded[0]:.2f} s; of the worker's processor, {loaded[1]:.2f} and {folded[1]:.2f} s"
    show(f"first recall in {_LARGE:,} events: checkpoint ÷ folding", loaded[0] / folded[0], detail=detail)


if __name__ == "__main__":
    main(__doc__, kill, loading)
