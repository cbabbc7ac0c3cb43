"""What tests and benchmarks share: a worker in this process, a clock, the command line, and made-up logs."""

import json
import random
import time
from contextlib import ExitStack
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from click.testing import CliRunner

from memfold import cli
from memfold import worker as service
from memfold.engine import times
from memfold.projections import settings

ROOT = Path(__file__).parents[2]


class Clock:
    """The worker's time: real time, plus what a test has skipped. Appends keep Redis's real time."""

    skipped = 0

    def __call__(self):
        return times.now() + self.skipped

    def skip(self, days=0, hours=0):
        self.skipped += int(days * times.DAY + hours * times.HOUR)


class RunningWorker:
    def __init__(self, url, data, clock=times.now, numbers=None, **values):
        self.data = Path(data)
        self.worker = service.make_worker(settings.load(store=url, **values), self.data, numbers, clock)
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            task, _ = portal.start_task(self.worker.run)
            stack.callback(task.cancel)
            self._stack = stack.pop_all()

    @property
    def owned(self):
        """The one shard that has events."""
        (owned,) = [owned for owned in self.worker.shards if owned.shard]
        return owned

    @property
    def shard(self):
        return self.owned.shard

    def tick(self):
        """Fire the timers that the clock has made due. A scope that has just had an event hides its own."""
        head = None
        while head != self.shard.archive.head:
            head = self.shard.archive.head
            self.shard.catch_up()
            if self.shard.next_timer() <= self.worker.clock():
                self.shard.tick(self.worker.clock())
        self.worker.announce()

    def stop(self):
        self._stack.close()


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def run(*words, store=None, code=0):
    """Run the command line in this process. Returns click's result."""
    result = CliRunner().invoke(cli.main, [*map(str, words), *(["--store", str(store)] if store else [])])
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    assert result.exit_code == code, result.output
    return result


def drift_report(*words, code=0):
    return json.loads(run("drift", *words, "--json", code=code).stdout)["reports"][0]


def summarise(memory, name, *messages):
    """Log a whole session, and wait for its summaries."""
    memory.session(name).extend(messages)
    memory.session(name).end()
    memory.sync()


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def call(id, name="lookup", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": id, "type": "function", "function": function}]}


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def conversation(turns, seed=0, output_words=60):
    """A chat-form run of four messages a turn: a request, a call, its result and a reply."""
    rng = random.Random(seed)
    words = "order parcel depot route invoice driver customs pallet label refund delay scan weight zone".split()  # noqa: SIM905
    messages = []
    for turn in range(turns):
        order = f"ORD-{seed}{turn:05}"
        messages += [
            user(f"Please check the {rng.choice(words)} of {order} for the {rng.choice(words)} team."),
            call(f"call_{turn}", order_id=order),
            result(f"call_{turn}", " ".join(rng.choices(words, k=output_words))),
            assistant(f"{order} is waiting on its {rng.choice(words)} at the {rng.choice(words)} desk."),
        ]
    return messages


def text_of(context):
    return json.dumps(context.messages, ensure_ascii=False)
