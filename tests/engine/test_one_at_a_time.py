"""The turn that a process's threads take to fold."""

import threading

from support import eventually

from memfold.engine.fold import one_at_a_time


def served(monkeypatch, waiting):
    """The order in which threads get the turn. Those whose names start with "!" are urgent."""
    monkeypatch.setattr(one_at_a_time, "_PATIENCE", 60)
    queue, order, threads = one_at_a_time._Queue(), [], []

    def take(name):
        with queue.turn(lambda: name.startswith("!")):
            order.append(name)

    with queue.turn():
        for name in waiting:
            threads.append(threading.Thread(target=take, args=[name]))
            threads[-1].start()
            eventually(lambda: len(queue._waiting) == len(threads))
        assert queue.hurried() and not order
    for thread in threads:
        thread.join()
    return order


def test_urgent_threads_go_first_but_starve_no_other(monkeypatch):
    urgent = [f"!{number}" for number in range(20)]
    order = served(monkeypatch, ["quiet", *urgent])
    assert 0 < order.index("quiet") < 10 and [name for name in order if name != "quiet"] == urgent


def test_a_thread_that_hangs_keeps_no_other_out():
    queue, went_on = one_at_a_time._Queue(), threading.Event()

    def take():
        with queue.turn():
            went_on.set()

    with queue.turn():
        threading.Thread(target=take).start()
        assert went_on.wait(30)
