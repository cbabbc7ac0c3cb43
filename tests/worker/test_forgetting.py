"""What `forget` takes and what it leaves, what its receipt says, and finding what must go."""

import json

import pytest
from support import assistant, call, conversation, eventually, result, run, summarise, text_of, user
from support.canary import CANARY, in_files
from support.erasure import traces, verify
from support.model import claim, faithful, numbered

from memfold import Memory, NotFound
from memfold.engine.events import Source

KEY = "sk-ant-api03-" + "zq7Canary9" * 6


@pytest.mark.parametrize(
    "pair",
    [
        [("Alice owes Bob 50", None), ("Bob owes Alice 50", None)],
        [("yes", "newsletter"), ("yes", "tracking")],
        [("The password is hunter2Xk93!", None), ("The password is swordfish7Qp1!", None)],
        [("password=hunter2Xk93abc", None), ("password=swordfish7Qp1abc", None)],
    ],
    ids=["same words", "two keys", "passwords", "masked alike"],
)
@pytest.mark.parametrize("going", [0, 1])
def test_only_the_named_fact_goes_and_the_receipt_names_it(memory, url, pair, going):
    events = [memory.remember(text, key=key) for text, key in pair]

    def kept():
        """With the history, since the same words about another secret are a new version."""
        return {fact.sources[0].id: fact for fact in memory.facts(history=True)}

    facts = kept()
    fact, other = facts[events[going].id], facts[events[1 - going].id]

    planned = memory.forget(fact=fact, dry_run=True)
    shown = run("forget", "--fact", fact.id, "--dry-run", store=url).stdout
    assert fact.id in shown and f"  fact {other.id}" not in shown and "Nothing was erased" in shown
    assert (kept(), planned.checked) == (facts, [])

    receipt = memory.forget(fact=fact)
    assert (receipt.facts, receipt.events) == ([fact.id], [Source("", events[going].id)])
    assert (planned.facts, planned.events) == (receipt.facts, receipt.events)
    (left,) = memory.facts()
    assert (left.id, left.sources, len(kept())) == (other.id, other.sources, 1)
    run("rebuild", store=url)
    assert memory.facts() == [left]
    memory.remember(pair[going][0], key=pair[going][1])
    assert len(kept()) == 2
    verify(url)


def gossip(request):
    """Finds the canary in A, and repeats it from a known fact: in a fact of B, and from that in C's summary."""
    answer, prompt = faithful(request), request["messages"][-1]["content"]
    known = prompt.partition("# Known facts")[2].partition("# New events")[0]
    for number, _, text in [each for each in numbered(request) if each[1] == "user"]:
        found = {"kind": "fact", "event": number, "quote": text, "importance": 0.9}
        if "codename" in text:
            answer["facts"].append(found | {"text": text, "key": "codename"})
        elif "warehouse" in text and "vendor" in text:
            echo = " for Zqcanary" * ("Zqcanary" in known)
            answer["facts"].append(found | {"text": text + echo.lower(), "key": "warehouse"})
        elif "warehouse" in text and "zqcanary" in known:
            for part in ("chunk", "session"):
                answer[part].append(claim("done", text + " for zqcanary", number))
    return answer


def test_a_word_that_the_model_passed_from_session_to_session_goes(open_memory, model, client, url):
    model.answer, memory = gossip, open_memory(model="m")
    summarise(memory, "A", user("The vendor codename is Zqcanary"))
    summarise(memory, "B", user("The vendor ships from the northern warehouse"))
    for fact in memory.facts():
        if "Zqcanary" in fact.text:  # So that C's prompt has the word only at second hand.
            memory.withdraw(fact)
    summarise(memory, "C", user("Please count the pallets in our warehouse"))
    assert "zqcanary" in memory.facts(key="warehouse")[0].text
    assert "zqcanary" in memory.session("C").summary().text
    assert "Zqcanary" not in json.dumps(model.requests[-1])

    memory.forget(session="A")

    for _ in ("at once", "once it is made again"):
        said = [memory.summary().text, text_of(memory.session("new").context(query="warehouse"))]
        assert "zqcanary" not in str([said, memory.recall("zqcanary warehouse"), memory.facts()]).lower()
        memory.sync()
    memory.worker.stop()
    assert not in_files(memory.worker.data, "zqcanary")
    memory = open_memory(model="m")
    assert [memory.session(name).summary().status for name in "BC"] == ["model", "model"]
    assert len(model.requests) == 5
    verify(url)


@pytest.mark.parametrize("target", [{"event": "canary"}, {}], ids=["event", "session"])
@pytest.mark.parametrize("later", ["the same session", "other sessions"])
def test_twenty_later_chunks_cost_no_call(open_memory, model, client, url, target, later):
    model.answer, memory = gossip, open_memory(model="m")
    memory.session("A").append(user(f"The order codename is {CANARY}"), id="canary")
    summarise(memory, "A", assistant("Understood, and written down."))
    for number in range(20):
        name = "A" if later == "the same session" else f"later-{number}"
        memory.session(name).extend(conversation(1, seed=number))
        memory.session(name).end()
    memory.sync()
    assert len(model.requests) == 21 and CANARY in json.dumps(model.requests[-1])

    memory.forget(session="A", **target)
    memory.sync()

    assert len(model.requests) == 21 + len(target)
    assert not traces(memory, client)
    verify(url)


def lose(memory, clock, fact, how):
    """Have a fact expire, or be evicted by a quota of one."""
    if how == "expired":
        clock.skip(days=200)
        memory.worker.tick()
    else:
        memory.remember("The depot opens at six", importance=0.9)
    eventually(lambda: fact.id not in [each.id for each in memory.facts()])


@pytest.mark.parametrize("by", ["fact", "receipt"])
@pytest.mark.parametrize("how", ["expired", "evicted"])
def test_a_remembered_fact_that_is_gone_can_still_be_forgotten(open_memory, clock, client, url, how, by):
    memory = open_memory(quota={"facts": 1})
    receipt = memory.remember(f"The gate code is {CANARY}", importance=0.1)
    (fact,) = memory.facts()
    lose(memory, clock, fact, how)
    assert CANARY in run("export", store=url).stdout

    erased = memory.forget(fact=fact.id if by == "fact" else receipt.id)

    assert erased.events == [Source("", receipt.id)]
    assert CANARY not in run("export", store=url).stdout
    assert not traces(memory, client)
    verify(url)


def test_the_id_of_an_event_that_was_popped_and_then_erased_goes(memory, client, url):
    session = memory.session("s")
    session.append(user("This one stays."))
    session.append(user("This one goes."), id=CANARY)
    session.pop()
    receipt = memory.forget(session="s", event=CANARY)
    assert (receipt.events, receipt.checked) == ([Source("s", CANARY)], ["archive", "views", "files", "redis"])
    assert not traces(memory, client)
    assert len(session.events()) == 1
    verify(url)


def test_a_receipt_does_not_name_redis_while_the_event_is_there(memory, monkeypatch):
    memory.session("s").append(user("hello"), id="e")
    memory.sync()
    for owned in memory.worker.worker.shards:
        for step in ("remove", "settle"):
            monkeypatch.setattr(owned.publisher, step, lambda *_, **__: None)
    assert "redis" not in memory.forget(session="s", event="e").checked


def test_a_leaked_key_is_found_wherever_it_is_and_then_erased(memory, url):
    session = memory.session("s")
    session.append(user(f"Use {KEY} for now"), id="said")
    session.append(call("c", headers={"x-api-key": KEY}), id="argument")
    session.append(result("c", "padding " * 5000 + KEY), id="output")
    session.append(user(f"Not this one: {KEY[:-1]}"), id="other")
    session.append(assistant(f"I used {KEY}"), id="popped")
    session.pop()
    remembered = memory.remember(f"The key is {KEY}")
    withdrawal = memory.withdraw(memory.remember("Use the old gateway").id, f"It leaked {KEY}")
    memory.scoped("elsewhere").session("s").append(user(KEY))
    assert KEY not in str(memory.recall(KEY))

    found = memory.scan(KEY)

    expected = {"said": False, "argument": False, "output": False, "popped": True, remembered.id: False}
    expected[withdrawal.id] = False
    assert {match.id: match.popped for match in found} == expected
    assert {match["id"] for match in json.loads(run("scan", KEY, "--json", store=url).stdout)} == expected.keys()
    assert "event 'popped' (popped)" in run("scan", KEY, store=url).stdout
    for match in found:
        memory.forget(session=match.session, event=match.id)
    assert memory.scan(KEY) == memory.facts() == []
    with pytest.raises(NotFound):
        session.event("said")


def test_the_text_that_is_scanned_for_stays_out_of_the_files(tmp_path):
    with Memory(store := tmp_path / "store", timeout=20) as memory:
        memory.session("s").append(user("An event with zqwitness in it"))
        assert memory.scan(CANARY) == []
        run("scan", CANARY, store=store)
        assert any("aof" in name for name in in_files(store, "zqwitness"))
        assert not in_files(store)


@pytest.mark.parametrize("how", ["expired", "evicted"])
def test_a_fact_that_is_gone_does_not_come_back_when_its_session_is_folded_again(open_memory, clock, url, how):
    memory = open_memory(quota={"facts": 1})
    session = memory.session("s")
    memory.remember("Always run the linter first.", importance=0.1)
    session.extend([user("Always run the linter first."), assistant("I will.")])
    (fact,) = memory.facts()
    lose(memory, clock, fact, how)
    session.pop()
    assert "linter" not in str(memory.facts())
    verify(url)


def test_forgetting_a_fact_takes_its_lapsed_and_withdrawn_versions_and_their_reasons(memory, clock, client, url):
    text = f"The gate code is {CANARY}"
    memory.withdraw(memory.remember(text).id, f"Everyone knows {CANARY}")
    memory.remember(text)
    clock.skip(days=200)
    memory.worker.tick()
    assert len(memory.forget(fact=memory.remember(text).id).events) == 4
    assert memory.scan(CANARY) == memory.facts(history=True) == []
    assert not traces(memory, client)
    verify(url)


def test_an_earlier_time_that_it_held_goes_too_though_it_was_spelt_otherwise(memory):
    memory.remember("My code word is wombat", key="word")
    memory.remember("My code word is otter", key="word")
    memory.forget(fact=memory.remember("my code word is wombat.", key="word").id)
    assert (memory.scan("wombat"), [fact.text for fact in memory.facts()]) == ([], ["My code word is otter"])


def test_a_models_fact_that_has_it_among_other_things_goes_too(open_memory, model):
    said = "I'm allergic to shellfish. We meet at the harbour office every spring."
    stated = ["Is allergic to shellfish, and meets at the harbour office every spring", "Meets at the harbour office"]
    facts = [{"kind": "fact", "text": text, "event": 1, "quote": said} for text in stated]
    model.answer = lambda request: faithful(request) | {"facts": facts}
    memory = open_memory(model="m")
    memory.session("s").append(user(said))
    memory.session("s").end()
    memory.sync()
    memory.forget(fact=next(fact.id for fact in memory.facts() if fact.text == "I'm allergic to shellfish."))
    assert "shellfish" not in memory.briefing().text
    assert stated[1] in [fact.text for fact in memory.facts()]


def test_a_fact_that_is_forgotten_by_one_id_can_be_forgotten_again_by_another(memory):
    receipts = [memory.remember("The depot opens at six") for _ in range(2)]
    ids = [memory.facts()[0].id, *(each.id for each in receipts)]
    assert [memory.forget(fact=id).removed["events"] for id in ids] == [2, 0, 0]
