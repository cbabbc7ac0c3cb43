"""`python -m support.mutants NAME worker ...` is the worker less one safeguard. The fault driver must notice."""

import sys

from memfold import cli
from memfold.engine.fold.view import View
from memfold.engine.redis import feed


def no_compare_and_set():
    """A view goes on from where this process left it, and not from where its file is."""
    View._position = lambda view, scope_id: view.backlog.position(scope_id)


def no_epoch_check():
    """A write goes through whoever owns the shard, and whoever wrote last."""
    from memfold.engine.archive.postgres import writer

    writer.HOLD = "UPDATE memfold.counters SET commits = commits + 1 WHERE shard = %s AND %s + %s + %s >= 0"


def trim_before_archiving():
    fetch = feed.fetch

    def and_trim(*arguments):
        delivery = yield from fetch(*arguments)
        for span in delivery.spans:
            yield ("XTRIM", f"{span.prefix}:log", "MINID", f"{span.epoch}-{span.last + 1}")
        return delivery

    feed.fetch = and_trim


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    cli.main()
