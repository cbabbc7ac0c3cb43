"""A store under a fake clock, to which a seeded simulation does things."""

import json
import random
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from memfold import NotFound, Projection
from memfold.engine import codec, times
from memfold.engine.archive.intake import Arrival
from memfold.engine.archive.sqlite import SqliteArchive
from memfold.engine.events import END, MESSAGE, SCOPE_SESSION, Record, Scope, digest
from memfold.engine.fold.projection import MAIN
from memfold.engine.fold.shard import Shard
from memfold.engine.model import answers
from memfold.engine.model.request import ModelError
from memfold.engine.settings import Policy
from memfold.projections import built_in, questions
from memfold.projections.facts import naming, table
from memfold.projections.reading.statement import EVICT, REMEMBER, USED, WITHDRAW
from memfold.replay import rebuild
from memfold.worker import changes, erasing, retention
from support import call, conversation, result, user
from support.canary import holds
from support.model import faithful, numbered

SCOPE = Scope("t", "s")
SAID = ("My timezone is Europe/{}.", "Always run the {} linter first.", "The depot is in {} now.", "I prefer {} tea.")
WAITS = (times.HOUR, 8 * times.HOUR, 9 * times.DAY, 70 * times.DAY, 300 * times.DAY)
COMMANDS = ("make test", "just test", "just lint && just test")
OUTPUTS = ("ok", "sh: make: command not found", "Exit code 1\n2 failed")
PLACES = ("Oslo", "Ghent", "Lille")


class Crash(BaseException):
    pass


class Fuse(Projection):
    """Where the process dies in mid-transaction: in a fold, a removal or a replay."""

    name = "fuse"

    def __init__(self, blow):
        self._blow = blow

    def apply(self, fold, event):
        pass

    def flush(self, fold):
        self._blow()

    def on_removal(self, fold, removal):
        self._blow()


class Seen(Projection):
    name = "seen"
    schema = "CREATE TABLE seen (scope_id INTEGER, id TEXT)"

    def apply(self, fold, event):
        if event.message.role == "user":
            fold.db.run("INSERT INTO seen VALUES (?, ?)", (fold.scope_id, event.id))


def ask(request):
    request = {"messages": request.messages, "response_format": {"json_schema": {"schema": request.schema}}}
    if "facts" in (answer := faithful(request)):
        answer["facts"] = [
            {"kind": "fact", "text": text, "event": number, "quote": text, "key": "depot" * ("depot is" in text)}
            for number, role, text in numbered(request)
            if role == "user" and not text.startswith("Please")
        ][:2]
        answer["rejected"] = list(range(1, 40, 5))  # Numbers that are no candidate's count for nothing.
        answer["facts"] = [fact | {"repeats": list(range(1, 40))} for fact in answer["facts"]]
    if "same" in answer:
        answer["same"] = [{"statement": number, "repeats": [number + 1]} for number in range(1, 40)]
    return json.dumps(answer)


class World:
    """It stands in for the request, the worker, the owned shard and its removals."""

    def __init__(self, folder, seed):
        self.folder, self.rng, self.now = folder, random.Random(seed), times.micros("2026-01-05T22:00")
        ceilings = dict.fromkeys(("day", "week", "project"), 150)
        model = "m" if seed % 3 else None
        self.policy = Policy.of({"chunk_tokens": 300, "stream_events": 10, "model": model, "ceilings": ceilings})
        self.talks = {f"s{number}": iter(conversation(150, number, 20)) for number in range(3)}
        self.sent, self.erased, self.in_flight, self.count, self.risk = [], [], [], 0, 0.03
        self.scope, self.owned, self.worker, self.removals = SCOPE, self, self, {self: self}
        self.publisher, self.stopping = SimpleNamespace(lock=threading.Lock()), threading.Event()
        self.calls, self.announce, self.confided = SimpleNamespace(resume=bool), bool, set()
        self.start()

    def start(self):
        self.archive = SqliteArchive(self.folder / "archive.db", durable=False)
        layout = {MAIN: [*built_in.layout()[MAIN], Fuse(self.blow)], "view-seen": [Seen()]}
        self.shard = Shard(self.folder, self.archive, layout, self.policy)

    def blow(self):
        if self.rng.random() < self.risk:
            raise Crash

    def clock(self):
        return self.now

    def open(self):
        return self.shard

    def archived(self):
        return self.archive.scope_id(SCOPE)

    @contextmanager
    def reading(self):
        self.shard.main.catch_up(self.archived())
        with self.shard.main.reading(self.archived()) as fold:
            fold.now = self.now
            yield fold

    def follow(self, scope_id):
        """Often only a part of the way, so that the next removal meets a replay."""
        self.shard.catch_up() if self.rng.random() < 0.4 else self.fold_a_little()

    def drop_done(self, patience):
        self.archive.drop_removals(min(view.removal for view in self.shard.views()))

    def fold_a_little(self):
        for _ in range(self.rng.randrange(4)):
            self.rng.choice([*self.shard.views()]).advance(self.rng.randint(1, 12))

    def add(self, session, kind, data):
        self.count += 1
        at = self.now - self.rng.choices((0, times.HOUR, 3 * times.DAY), (92, 4, 4))[0]
        record = Record(f"e{self.count}", kind, codec.pack(data), at, self.now, session)
        self.shard.ingest([Arrival(SCOPE, record, digest(kind, data))])
        self.sent.append((session, record.id))

    def append(self):
        session = self.rng.choice([*self.talks])
        for _ in range(self.rng.randint(1, 6)):
            self.now += times.SECOND
            self.add(session, MESSAGE, next(self.talks[session]))

    def state(self):
        self.add(self.rng.choice([*self.talks]), MESSAGE, user(self.rng.choice(SAID).format(self.rng.choice(PLACES))))

    def confide(self):
        """A word that no other event has."""
        self.add(self.rng.choice([*self.talks]), MESSAGE, user(f"Always use the {word(f'e{self.count + 1}')} gate."))
        self.confided.add(f"e{self.count}")

    def attempt(self):
        """Calls that fail or work, and whose results may come late or never."""
        session = self.rng.choice([*self.talks])
        for _ in range(self.rng.randint(1, 3)):
            id = self.rng.choice("ab")
            self.add(session, MESSAGE, call(id, "shell", command=self.rng.choice(COMMANDS)))
            if self.rng.random() < 0.9:
                self.add(session, MESSAGE, result(self.rng.choice((id, id, "a")), self.rng.choice(OUTPUTS)))

    def end(self):
        self.add(self.rng.choice([*self.talks]), END, None)

    def remember(self):
        text, key = self.rng.choice(SAID).format(self.rng.choice(PLACES)), self.rng.choice((None, "depot", "other"))
        pin = {"pinned": True} if self.rng.random() < 0.2 else {}
        self.add(SCOPE_SESSION, REMEMBER, {"text": text, "kind": "fact", "key": key, "importance": 0.7} | pin)

    def correct(self):
        """Revise, pin, unpin or withdraw."""
        for id in self.some_facts():
            with self.reading() as fold:
                fact = table.get(fold, id)
                said = {"text": fact.text, "kind": fact.kind, "key": fact.key, "importance": 0.7}
                said["ends"] = naming.statement_ids(fold, fact)
            if "xzq" in fact.text:  # A revision would be a second event with that word.
                return
            other = self.rng.choice(SAID).format(self.rng.choice(PLACES))
            revisions = [(REMEMBER, said | more) for more in ({}, {"pinned": True}, {"text": other})]
            self.add(SCOPE_SESSION, *self.rng.choice([*revisions, (WITHDRAW, {"text": "Over", "ends": said["ends"]})]))

    def wait(self):
        self.now += self.rng.choices(WAITS, (8, 5, 4, 1, 0.5))[0]

    def fire(self):
        self.shard.catch_up()
        while self.shard.next_timer() <= self.now:
            self.shard.tick(self.now)
            self.shard.catch_up()

    def begin_call(self):
        for job in answers.waiting(self.shard).values():
            self.in_flight += filter(None, [answers.prepare(self.shard, job)])

    def end_call(self):
        if not self.in_flight:
            return
        prepared, answer, reason = self.in_flight.pop(self.rng.randrange(len(self.in_flight))), None, "refused"
        if self.rng.random() < 0.8:
            with suppress(ModelError):
                answer, reason = prepared.work.run(ask), ""
        answers.finish(self.shard, prepared, answer, reason, self.now)

    def call(self):
        for _ in range(self.rng.randint(1, 4)):
            self.shard.catch_up()
            self.begin_call()
            self.end_call()

    def retry(self):
        changes.retry(self, questions.Retry())

    def pop(self, everything=False):
        self.count += 1
        changes.retract(self, questions.Retract(self.rng.choice([*self.talks]), f"pop{self.count}", everything))

    def clear(self):
        self.pop(everything=True)

    def erase(self, target):
        with self.reading() as fold:
            erasing._erase(self, fold, target)
        self.follow(self.archived())

    def erase_event(self):
        if said := [each for each in self.sent if each[0]]:
            session, id = self.rng.choice(said[self.rng.choice((0, -8)) :])
            with self.reading() as fold:
                erasing._erase(self, fold, erasing._Target(session, [id]))
            self.erased.append(id)
            self.follow(self.archived())

    def erase_session(self):
        session = self.rng.choice([*self.talks])
        with self.reading() as fold:
            erasing._erase(self, fold, erasing._Target(session))
        self.erased += [id for own, id in self.sent if own == session]
        self.follow(self.archived())

    def some_facts(self):
        with self.reading() as fold:
            ids = sorted(row.id for row in table.rows(fold, "1"))
        return self.rng.sample(ids, min(len(ids), 1))

    def erase_fact(self):
        for id in self.some_facts():
            with self.reading() as fold, suppress(NotFound):
                self.erase(erasing._of_fact(fold, id))

    def mark_fact(self):
        if ids := self.some_facts():
            self.shard.log(SCOPE, self.rng.choice((USED, USED, EVICT)), ids, self.now)

    def retain(self):
        retention.drop(self, self, self.archived(), self.now, self.rng.choice((times.HOUR, 5 * times.DAY)))

    def step(self):
        (name,) = self.rng.choices([*ODDS], ODDS.values())
        self.now += times.SECOND
        try:
            getattr(self, name)()
        except Crash:
            self.in_flight.clear()
            self.shard.close()
            self.start()
        return name

    def check(self):
        risk, self.risk = self.risk, 0
        self.shard.catch_up()
        rebuild.start(self.shard, "check", new_settings=False)
        assert rebuild.compare(self.shard, "check", self.clock) == {}
        self.shard.discard("check")
        self.risk = risk
        assert not self.shard.main.db.run("SELECT * FROM dead_letters").fetchall()

    def holders(self, text):
        for db in (self.archive._db, self.shard.main.db):
            for (name,) in db.run("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
                values = (value for row in db.run(f'SELECT * FROM "{name}"').fetchall() for value in row)
                if any(holds(value if isinstance(value, bytes) else str(value).encode(), text) for value in values):
                    yield name


def word(id):
    return f"q{id}xzq"


ODDS = {
    **{"append": 20, "state": 10, "confide": 5, "end": 3, "remember": 5, "wait": 7, "fire": 5, "fold_a_little": 8},
    **{"call": 10, "begin_call": 4, "end_call": 4, "retry": 2, "mark_fact": 2, "correct": 3, "attempt": 6},
    **{"pop": 4, "clear": 0.6, "erase_event": 4, "erase_session": 0.6, "erase_fact": 2, "retain": 3},
}
