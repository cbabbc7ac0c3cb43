"""How many statements are weighed again when the past changes, in a scope where all are linked."""

import pytest
from support import user
from support.simulation import SCOPE, World

from memfold.engine import codec, times
from memfold.engine.archive.intake import Arrival
from memfold.engine.events import END, MESSAGE, SCOPE_SESSION, TICK, Record, digest
from memfold.projections.facts import journal, table
from memfold.projections.facts.ledger import Ledger
from memfold.projections.facts.statements import REMEMBER
from memfold.worker import changes, erasing, retention

SESSIONS = 30


class Teahouse(World):
    """Each session has two preferences, and ends both."""

    def __init__(self, folder):
        super().__init__(folder, seed=0)
        self.risk = 0
        for number in range(SESSIONS):
            for tea in ("green", "black"):
                self.say(f"s{number}", f"I prefer {tea} tea.", f"I no longer prefer {tea} tea.")
            self.add(f"s{number}", END, None)

    def say(self, session, *texts):
        for text in texts:
            self.now += times.SECOND
            self.add(session, MESSAGE, user(text))
        self.shard.catch_up()

    def follow(self, scope_id):
        self.shard.catch_up()

    def holding(self):
        with self.reading() as fold:
            return [fact.text for fact in table.listed(fold, None, None, None, history=False)]


@pytest.fixture
def world(tmp_path):
    made = Teahouse(tmp_path)
    yield made
    made.check()
    made.shard.close()


@pytest.fixture
def weighed(world, monkeypatch):
    texts, state = [], Ledger.state
    monkeypatch.setattr(Ledger, "state", lambda self, said: texts.append(said.statement.text) or state(self, said))
    return texts


def clear(world, session):
    changes.retract(world, session, f"clear {session}", True)
    world.shard.catch_up()


def test_clearing_a_recent_session_weighs_only_what_was_said_since(world, weighed):
    world.say("a", "I prefer green tea.")
    world.say("b", "I no longer prefer green tea.")
    world.say("c", "I prefer black tea.")
    assert world.holding() == ["I prefer black tea."]
    weighed.clear()
    clear(world, "b")
    assert weighed == ["I prefer black tea."]
    assert world.holding() == ["I prefer green tea.", "I prefer black tea."]


def test_an_unlinked_statement_goes_without_what_was_said_since(world, weighed):
    world.say("a", "Always lock the cellar.")
    world.say("b", *["I prefer green tea.", "I no longer prefer green tea."] * 5)
    weighed.clear()
    clear(world, "a")
    assert weighed == world.holding() == []


def test_clearing_an_old_session_leaves_the_journal_of_use(world, weighed):
    world.say("a", "I prefer green tea.")
    world.say("b", "I no longer prefer green tea.")
    clear(world, "s0")
    weighed.clear()
    clear(world, "b")
    assert (weighed, world.holding()) == ([], ["I prefer green tea."])


def test_a_fact_that_a_key_took_over_gets_its_statement_back(world):
    world.say("a", "I prefer green tea.")
    said = {"text": "I prefer green tea.", "kind": "preference", "key": "tea", "importance": 0.7}
    world.add(SCOPE_SESSION, REMEMBER, said)
    world.erase(erasing._Target(SCOPE_SESSION, [world.sent[-1][1]]))
    assert world.holding() == ["I prefer green tea."]
    world.say("b", "I no longer prefer green tea.")
    assert world.holding() == []


def test_a_doubt_outlives_what_it_doubted_though_it_is_weighed_again(world):
    world.say("a", "I prefer loose green leaves from the old harbour market.")
    world.now += 200 * times.DAY
    world.say("b", "I prefer green tea.", "I no longer prefer green tea.")
    world.say("c", "We moved to the harbour market.")
    world.now += 100 * times.DAY
    world.fire()
    assert world.holding() == ["We moved to the harbour market."]
    clear(world, "b")
    assert world.holding() == ["We moved to the harbour market."]


def test_changes_of_mind_that_end_nothing_count_as_said_since(world, weighed):
    world.say("a", *["Always lock the cellar."] * 3)
    world.say("b", "Always lock the cellar.")
    world.say("c", *[f"I no longer use crane{number}x." for number in range(20)])
    weighed.clear()
    clear(world, "b")
    assert weighed == ["Always lock the cellar."] * 3


def test_statements_that_stayed_for_a_cleared_fact_go_after_it(world):
    for number in range(journal.FEW_STATEMENTS):  # So that the scope goes on keeping a journal.
        said = {"text": f"Crate c{number}x is in", "kind": "artifact", "key": None, "importance": 0.7}
        world.add(SCOPE_SESSION, REMEMBER, said)
    world.now += 500 * times.DAY
    world.fire()
    world.say("a", "I prefer green tea.")
    world.now += 60 * times.DAY
    world.fire()
    spoken = "SELECT count(*) FROM statements WHERE session != ''"
    assert world.shard.main.db.value(spoken) > 1
    clear(world, "a")
    world.now += 2 * times.DAY
    world.fire()
    assert world.shard.main.db.value(spoken) == 0


def test_a_fact_expires_at_the_same_place_in_the_log_when_it_is_weighed_again(world):
    world.say("a", "My timezone is Europe/Oslo. Always lock the cellar.")
    expires = world.shard.main.db.value("SELECT expires FROM facts WHERE text LIKE '%Oslo%'")
    world.now = expires - times.DAY
    world.say("b", "I prefer green tea.")
    world.now = expires + times.HOUR
    world.fire()
    world.now = expires - times.HOUR  # It waited in Redis while the timer fired.
    world.say("c", "My timezone is Europe/Oslo.")
    world.now = expires + times.HOUR
    clear(world, "b")
    assert world.shard.main.db.value("SELECT session FROM facts WHERE text LIKE '%Oslo%'") == "c"


def test_a_cleared_fact_that_was_dated_ahead_leaves_no_timer(world):
    said = {"text": "The price is 12", "kind": "fact", "key": None, "importance": 0.7}
    world.now += times.HOUR
    world.shard.log(SCOPE, TICK, None, world.now)
    record = Record("ahead", REMEMBER, codec.pack(said), world.now + times.DAY, world.now, SCOPE_SESSION)
    world.shard.ingest([Arrival(SCOPE, record, digest(REMEMBER, said))])
    world.shard.catch_up()
    timer = "SELECT due FROM _timers WHERE name = 'begin'"
    assert world.shard.main.db.value(timer) == record.time
    world.erase(erasing._Target(SCOPE_SESSION, ["ahead"]))
    assert world.shard.main.db.value(timer) is None


def test_retention_weighs_nothing_that_it_keeps(world, weighed):
    world.say("a", "I prefer green tea.")
    world.add("a", END, None)
    weighed.clear()
    retention.drop(world, world, world.archived(), world.now + times.DAY, times.HOUR)
    assert world.archive.scope(world.archived()).events == 0
    assert (weighed, world.holding()) == ([], ["I prefer green tea."])


def test_the_journal_is_bounded_and_loses_what_is_erased_or_expired(world, monkeypatch):
    monkeypatch.setattr(journal, "MOST_ENTRIES", 20)
    world.say("a", *["I prefer green tea.", "I no longer prefer green tea."] * 10)
    for word in ("qerasedxzq", "qexpiredxzq"):
        world.say(word[:3], *[f"Always use the {word} gate."] * 2)
        assert "fact_journal" in world.holders(word)
    assert world.shard.main.db.value("SELECT count(*) FROM fact_journal") <= 20
    world.erase(erasing._Target("qer"))
    assert list(world.holders("qerasedxzq")) == []
    world.now += 2000 * times.DAY
    world.fire()
    assert "fact_journal" not in world.holders("qexpiredxzq")
