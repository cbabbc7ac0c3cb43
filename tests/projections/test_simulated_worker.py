"""Seeded use of a real worker, with its threads, Redis, quota and retention. `test_simulated_removal` has many more
seeds, and no threads.
"""

import random
from contextlib import suppress

import pytest
from support import conversation, user
from support.erasure import verify
from support.simulation import PLACES, SAID

from memfold import InvalidInput, NotFound

STEPS = 40
HOURS = (0.2, 3, 30, 130)
"""Appends keep Redis's time, so a session must not expire by the worker's clock while they go on."""
CHANGED = ("I no longer prefer {} tea.", "I have moved to {}.", "I live in {}.", "Stop running the {} linter first.")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_the_views_equal_a_rebuild_and_show_nothing_that_was_withdrawn(open_memory, model, clock, url, seed):
    rng, withdrawn = random.Random(seed), []
    more = [{"model": "m"}, {"quota": {"facts": 6}}, {"model": "m", "retention_days": 5}][seed % 3]
    memory = open_memory(chunk_tokens=200, **more)

    def session():
        return memory.session(rng.choice("abc"))

    def words():
        return rng.choice(SAID + CHANGED).format(rng.choice(PLACES))

    def fact():
        return rng.choice(memory.facts(history=True) or ["none"])

    def withdraw_a_rule():
        session().append(user(f"Ship the crates. Always use the {(word := f'gate{len(withdrawn)}xq')} door."))
        for each in [each for each in memory.facts() if word in each.text]:
            memory.withdraw(each)
            withdrawn.append(word)

    steps = [
        *[lambda: session().append(user(words()))] * 4,
        lambda: session().extend(conversation(2, rng.randrange(99), 10)),
        lambda: session().end(),
        lambda: memory.remember(words(), key=rng.choice((None, "k")), pinned=rng.random() < 0.3),
        lambda: memory.revise(fact(), words(), pinned=rng.random() < 0.3),
        lambda: memory.forget(fact=fact()),
        lambda: memory.forget(session=session().id),
        lambda: session().pop(),
        lambda: clock.skip(hours=rng.choice(HOURS)),
        withdraw_a_rule,
    ]
    for _ in range(STEPS):
        with suppress(NotFound, InvalidInput):
            rng.choice(steps)()
    clock.skip(days=rng.choice((0, 100)))
    memory.sync()
    told = f"{memory.briefing()}{memory.summary()}"
    assert [word for word in withdrawn if word in told] == []
    verify(url)
