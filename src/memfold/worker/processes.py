"""Running a worker until it is signalled to stop, alone or as one of several processes."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing import connection
from multiprocessing.process import BaseProcess

import anyio

from memfold.worker import ShippedWorker

_STOPS = (signal.SIGTERM, signal.SIGINT)


def run_until_signal(worker: ShippedWorker) -> None:
    async def work() -> None:
        with anyio.open_signal_receiver(*_STOPS) as signals:
            async with anyio.create_task_group() as tasks:
                await tasks.start(worker.run)
                await anext(signals)
                tasks.cancel_scope.cancel()

    worker.fork_reads()
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_stop_with, args=[parent], daemon=True).start()
    anyio.run(work)


def _stop_with(parent: BaseProcess) -> None:
    """A process that outlived a killed command would keep its shards from the next."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def run_several(count: int, work: Callable[[int], None]) -> bool:
    """Call `work` in so many processes, each with its number. When one ends, all are stopped. False if any failed."""
    children = [multiprocessing.get_context("fork").Process(target=work, args=[number]) for number in range(count)]

    def stop(*_: object) -> None:
        for child in children:
            child.terminate()

    for child in children:
        child.start()
    for number in _STOPS:
        signal.signal(number, stop)
    connection.wait([child.sentinel for child in children])
    stop()
    for child in children:
        child.join()
    return not any(child.exitcode for child in children)
