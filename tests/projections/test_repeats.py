"""Wordings of one fact become one fact by a model's verdict, and different values never do."""

import json

import pytest
from support import eventually, run, user
from support.model import faithful, listed, numbered

from memfold.projections.summaries.sameness import can_be_one

REMEMBERED = ["The Pro plan costs $49 a month", "Pro is priced at 49 dollars per month", "Monthly price of Pro: $49"]
SAID = ["We charge $49 monthly for Pro.", "Customers pay 49 USD each month for Pro.", "Pro goes for $49 every month."]


def credulous(request):
    """It states what the user said, and calls it the same as all that it is shown. "now" replaces all of that."""
    text = request["messages"][-1]["content"]
    if text.startswith("# Statement"):
        numbers = list(range(1, text.count("\n[") + 1))
        return {"same": [{"statement": number, "repeats": numbers} for number in numbers]}
    if "lines" in (answer := faithful(request)):
        return answer
    known = [number for number, _, _ in listed(request, "Known")]
    facts = [
        {"kind": "fact", "text": said, "event": number, "quote": said, "key": f"own.{len(said)}", "repeats": known}
        | {"replaces": known if " now " in said else []}
        for number, role, said in numbered(request)
        if role == "user"
    ]
    return answer | {"facts": facts}


@pytest.fixture
def memory(open_memory, model):
    model.answer = credulous
    return open_memory(model="m")


def say(memory, name, text):
    memory.session(name).append(user(text))
    memory.session(name).end()
    memory.sync()


def held(memory):
    return sorted((fact.text, len(fact.sources)) for fact in memory.facts())


def verified(model, url):
    calls = len(model.requests)
    run("verify", store=url)
    assert len(model.requests) == calls


@pytest.fixture
def merged(memory, model, url, clock):
    memory.remember(REMEMBERED[0])
    for number, text in enumerate(SAID):
        say(memory, f"s{number}", text)
    memory.remember(REMEMBERED[1], key="price")
    memory.remember(REMEMBERED[2])
    memory.sync()
    clock.skip(hours=1)
    memory.worker.tick()
    eventually(lambda: held(memory) == [(REMEMBERED[0], 6)], 10)
    verified(model, url)
    return memory.facts()[0]


NEWER = {
    "by key": lambda memory, fact, text: memory.remember(text, key="price"),
    "by revision": lambda memory, fact, text: memory.revise(fact.id, text),
    "in talk": lambda memory, fact, text: say(memory, "later", text),
}


@pytest.mark.parametrize("state", NEWER.values(), ids=NEWER)
def test_six_wordings_become_one_fact_that_a_newer_price_replaces(memory, merged, model, url, state):
    state(memory, merged, "Pro is now $59 a month.")
    assert held(memory) == [("Pro is now $59 a month.", 1)]
    assert [len(fact.sources) for fact in memory.facts(history=True)] == [6, 1]
    verified(model, url)


def test_erasing_any_wording_of_a_replaced_price_brings_none_back(memory, merged, model, url):
    memory.remember("Pro is $59 a month.", key="price")
    for source in [merged.sources[4], merged.sources[0], merged.sources[5]]:
        memory.forget(session=source.session, event=source.id)
        assert held(memory) == [("Pro is $59 a month.", 1)]
    verified(model, url)


def test_a_replaced_fact_does_not_return_when_retention_drops_the_wording_that_had_its_key(
    open_memory, model, url, clock
):
    model.answer = credulous
    memory = open_memory(model="m", retention_days=30)
    memory.remember(REMEMBERED[0], importance=1)
    say(memory, "s", SAID[0])
    memory.remember("Pro is $59 a month.", key=memory.facts()[0].key, importance=1)
    assert held(memory) == [("Pro is $59 a month.", 1)]
    clock.skip(days=800)
    memory.worker.tick()
    eventually(lambda: len(memory.facts(history=True)[0].sources) == 1, 10)
    assert held(memory) == [("Pro is $59 a month.", 1)]
    run("verify", store=url)


def test_a_merged_fact_is_pinned_and_forgotten_as_one(memory, merged, model, url):
    memory.revise(merged.id, merged.text, pinned=True)
    assert [(fact.pinned, len(fact.sources)) for fact in memory.facts(history=True)] == [(True, 7)]
    memory.forget(fact=merged.id)
    memory.sync()
    assert memory.facts(history=True) == []
    verified(model, url)


def test_a_batch_with_no_candidates_costs_no_call(memory, model, url, clock):
    memory.remember("Pro costs $49 a month")
    memory.remember("The price of Pro is $59 a month")
    memory.sync()
    clock.skip(hours=1)
    memory.worker.tick()
    memory.sync()
    eventually(
        lambda: (
            not any(
                shard.get("model_jobs") for shard in json.loads(run("status", "--json", store=url).stdout)["shards"]
            )
        )
    )
    assert (len(memory.facts()), model.requests) == (2, [])


def test_other_values_stay_apart_whatever_the_model_says_and_are_not_asked_about(memory, model, url, clock):
    say(memory, "s", "Pro costs $49 a month.")
    say(memory, "t", "We charge $59 a month for Pro.")
    memory.remember("Pro costs €49 a month")
    memory.remember("Pro costs $49 a year")
    memory.remember("We charge $59 monthly for Pro")
    memory.sync()
    clock.skip(hours=1)
    memory.worker.tick()
    eventually(lambda: [count for _, count in held(memory)] == [1, 1, 1, 2], 10)
    (asked,) = [each["messages"][-1]["content"] for each in model.requests[2:]]
    assert "$59" in asked and "49" not in asked
    verified(model, url)


@pytest.mark.parametrize(
    "pair",
    [
        "The budget is €2.5k | We can spend 2,500 euros",
        "I'm allergic to peanuts | The user has a peanut allergy",
        "Standup is at 3pm | We hold standup at 15:00",
        "The database listens on port 5433 | Port 5433 is the database's",
    ],
)
def test_wordings_of_one_value_can_be_one(pair):
    first, second = pair.split(" | ")
    assert can_be_one(first, "fact", second, "fact") and can_be_one(second, "fact", first, "fact")


@pytest.mark.parametrize(
    "pair",
    [
        "Pro costs $49 | Pro costs $49.99",
        "Pro costs $49 | The price of Team is $49",
        "Pro costs $49 | Pro was $49",
        "Pro costs $49 | Pro costs $49 and has 5 seats",
        "The staging port is 5432 | The production port is 5432",
        "The dose is 5 mg | Take 5 ml as a dose",
        "Orders of at least 10 ship free | Orders of at most 10 ship free",
        "We have 18 mugs and 120 vases | We have 18 vases and 120 mugs",
        "The freezer is at -18 | The freezer is at 18",
        "I live in leeds | My home is york",
        "I'm allergic to peanuts | I'm allergic to peanuts and shellfish",
        "I like olives | I hate olives",
        "I eat fish | I don't eat fish",
        "I prefer tabs over spaces | I prefer spaces over tabs",
        "Alice manages Bob | Bob manages Alice",
        "Ann: I am 40 | Bob: My age is 40",
        "We meet at 3pm on Monday | The meeting is on tuesday at 3pm",
        "Logs are in /var/log/app | Logs go to /var/log/App",
    ],
)
def test_different_values_cannot_be_one(pair):
    first, second = pair.split(" | ")
    assert not can_be_one(first, "fact", second, "fact") and not can_be_one(second, "fact", first, "fact")
