"""A seeded simulation of all that takes something out of a store or answers late. The live views must equal a rebuild.

The handlers are the worker's own, with no Redis around them. MEMFOLD_TEST_SEEDS=100-400 runs other seeds.
"""

import os

import pytest
from support import user
from support.simulation import PLACES, World, word
from support.sweeps import quick_first

from memfold.engine import times
from memfold.engine.events import MESSAGE, SCOPE_SESSION
from memfold.projections.reading.statement import REMEMBER

SEEDS = range(*map(int, os.environ.get("MEMFOLD_TEST_SEEDS", "0-9").split("-")))
STEPS = 150
CHANGED = ("I no longer prefer {} tea.", "The depot has moved to {}.", "Stop running the {} linter first.")


class Fickle(World):
    """Its user keeps changing their mind."""

    def append(self):
        self.state()
        said = self.rng.choice(CHANGED).format(self.rng.choice(PLACES))
        self.add(self.rng.choice([*self.talks]), MESSAGE, user(said))


class Repetitive(World):
    """Its user and its program give a few prices in many wordings."""

    def price(self):
        wordings = ("Pro costs ${}.", "The price of Pro is ${}.", "We ask {} dollars for Pro.", "Our depot is ${}.")
        return self.rng.choice(wordings).format(self.rng.choice((49, 49, 59)))

    def state(self):
        self.add(self.rng.choice([*self.talks]), MESSAGE, user(self.price()))

    def append(self):
        self.state()
        self.end()
        said = {"text": self.price(), "kind": "fact", "key": self.rng.choice((None, None, "price")), "importance": 0.7}
        self.add(SCOPE_SESSION, REMEMBER, said)


@pytest.mark.parametrize("seed", quick_first(SEEDS, 2))
@pytest.mark.parametrize("kind", [World, Fickle, Repetitive])
def test_after_any_mix_the_live_views_equal_a_rebuild_and_have_no_erased_word(tmp_path, kind, seed):
    world = kind(tmp_path, seed)
    world.append()
    for number in range(1, STEPS + 1):
        world.step()
        if number % 50 == 0:
            world.check()
    for id in sorted(world.confided.intersection(world.erased)):
        assert list(world.holders(word(id))) == []
    world.shard.close()


def test_a_chunk_that_closes_and_expires_at_one_tick_leaves_the_index(tmp_path):
    world = World(tmp_path, seed=0)
    world.risk = 0
    world.add("s", MESSAGE, user("Please count the pallets in the yard."))
    world.now += 500 * times.DAY
    world.fire()
    assert world.shard.main.db.run("SELECT name FROM documents").fetchall() == [("s",)]
    world.shard.close()
