import json
import shutil

import pytest
from support import endpoints as stand_ins
from support import run, user
from support.endpoints import refusal, reply
from support.model import Raw, claim

from memfold import Memory
from memfold.client import doctor as checkup


def findings(store, code=0):
    report = json.loads(run("doctor", "--json", store=store, code=code).stdout)
    assert all(each["mend"] for each in report["findings"] if each["level"] != "ok")
    return {each["check"]: each["level"] for each in report["findings"]}


@pytest.fixture
def configure(client):
    before = client.config_get("maxmemory*")
    yield client.config_set
    for name in ("maxmemory", "maxmemory-policy"):
        client.config_set(name, before[name])


def test_an_embedded_store_is_in_good_health(tmp_path):
    with Memory(tmp_path / "store") as memory:
        memory.session("s").append(user("Hello."))
        memory.sync()
        found = findings(tmp_path / "store")
    del found["latency"]
    assert found == dict.fromkeys("version memory eviction persistence ttl workers disk lag model".split(), "ok")  # noqa: SIM905


def test_it_finds_what_is_wrong_with_redis(memory, url, client, configure, monkeypatch):
    memory.session("s").append(user("Hello."))
    memory.sync()
    assert findings(url).items() >= {"memory": "warning", "persistence": "warning", "ttl": "ok"}.items()
    configure("maxmemory", "1gb")
    configure("maxmemory-policy", "allkeys-lru")
    client.persist(client.keys("*:log")[0])
    monkeypatch.setattr(checkup, "_SLOW_MILLISECONDS", 0)
    expected = {"memory": "ok", "eviction": "failure", "ttl": "warning", "latency": "warning"}
    assert findings(url, code=1).items() >= expected.items()
    assert "To mend: set maxmemory-policy" in run("doctor", store=url, code=1).stdout


def test_it_finds_a_missing_worker_and_its_backlog(url, monkeypatch):
    with Memory(url, shards=2) as memory:
        memory.session("s").append(user("Hello."))
    monkeypatch.setattr(checkup, "_BEHIND_SECONDS", 0)
    assert findings(url, code=1).items() >= {"workers": "failure", "lag": "failure", "ttl": "ok"}.items()


@pytest.mark.parametrize(("settings", "advice"), [({}, "name a model"), ({"model": "m"}, "a more capable one")])
def test_it_says_what_to_do_when_many_sessions_gave_hardly_any_facts(open_memory, model, url, settings, advice):
    def about_facts():
        memory.sync()
        report = json.loads(run("doctor", "--json", store=url).stdout)
        return [each for each in report["findings"] if each["check"] == "facts"]

    memory = open_memory(**settings)
    for number in range(19):
        memory.session(f"s{number}").append(user("Run the tests."))
    assert about_facts() == []
    memory.session("last").append(user("Run the tests."))
    (finding,) = about_facts()
    assert (finding["level"], finding["found"]) == ("warning", "20 sessions have given 0 facts")
    assert advice in finding["mend"]
    memory.remember("The database is on port 5433")
    memory.remember("The wiki is private")
    assert about_facts() == []


def test_it_finds_a_full_disk(memory, url, monkeypatch):
    memory.remember("A fact.")
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    assert findings(url, code=1)["disk"] == "failure"


def test_the_worker_tries_its_models(open_memory, model, url):
    open_memory(model="fake", embedding_model="fake-embedder")
    assert run("doctor", store=url).stdout.count(" answers") == 2
    model.script = [Raw(401, {"error": {"message": "bad key"}})]
    model.embeddings_reply = lambda request: Raw(404, {})
    said = run("doctor", store=url, code=1).stdout
    assert "fake: HTTP 401" in said
    assert "fake-embedder: HTTP 404" in said


def invents(request):
    line = claim("done", "Moved 97 invoices to ledger_1999.", 2)
    return reply(request, json.dumps({"chunk": [line], "facts": [], "ended": [], "rejected": []}))


def rambles(request):
    return reply(request, '{"chunk": [', "length", request["max_completion_tokens"])


@pytest.mark.parametrize(
    ("answer", "found", "mend"),
    [
        (lambda request: reply(request, "Sure! The invoices were moved."), "off schema", "more capable model"),
        (invents, "ledger_1999", "more capable model"),
        (rambles, "cut off", "model_extra"),
        (refusal("Unknown parameter: 'top_k'."), "top_k", "model_extra"),
        (lambda request: stand_ins.llama_cpp(request, window=100), "too long", "larger context window"),
        (refusal("API key not valid. Please pass a valid API key."), "check the key", "OPENAI_API_KEY"),
        (refusal("Insufficient Balance", 402), "out of credit", "add credit"),
    ],
    ids=["prose", "invention", "rambling", "unknown field", "small window", "bad key", "no credit"],
)
def test_a_model_that_answers_but_cannot_summarise_is_a_failure(open_memory, model, url, answer, found, mend):
    open_memory(model="m")
    model.answer = answer
    report = json.loads(run("doctor", "--json", store=url, code=1).stdout)
    (finding,) = (each for each in report["findings"] if each["check"] == "model")
    assert finding["level"] == "failure"
    assert found in finding["found"]
    assert mend in finding["mend"]


def test_the_trial_summary_holds_none_of_a_users_words_and_is_not_kept(open_memory, model, url):
    memory = open_memory(model="m")
    memory.session("s").append(user("Always fly with Aerolith."))
    memory.sync()
    assert "model m answers with a sound summary" in run("doctor", store=url).stdout
    (request,) = model.requests
    assert "Aerolith" not in str(request)
    assert memory.recall("invoices ledger") == []


def test_a_redis_that_is_not_there_is_a_finding(tmp_path):
    assert findings(f"unix://{tmp_path}/none.sock", code=1) == {"store": "failure"}
