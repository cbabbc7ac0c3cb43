"""The dashboard when things go wrong, its figures beside those of `status`, and who may do what in it."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest
from playwright.sync_api import expect
from support import RunningWorker, conversation, eventually, run, user
from support.browser import browser, click, page, visit  # noqa: F401
from support.model import Raw, faithful
from support.processes import Cluster
from support.serving import READ_ONLY, TOKENS, serving, write_tokens

from memfold import BacklogFull, Memory, QuotaExceeded, Unavailable
from memfold.client.operator import Operator
from memfold.engine.events import Scope
from memfold.engine.redis import keys
from memfold.server import api
from memfold.worker import stats

pytestmark = pytest.mark.slow

ON_SHARD = {keys.shard_of(Scope("default", f"app-{n}"), 2): f"app-{n}" for n in range(20)}


def tile(page, name):
    return page.locator(".tiles .card", has=page.get_by_text(name, exact=True))


def chart(page, name):
    return page.locator(".chart", has=page.get_by_role("img", name=name))


def warning(page, words):
    return page.get_by_role("alert").filter(has_text=words)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    click(page, ".sign-in button")


def scopes(page):
    return page.get_by_label("Scope", exact=True).locator("option")


def run_suggested(locator, **replaced):
    """From a folder and an environment that name no store."""
    program, *words = shlex.split(locator.inner_text())
    assert program == "memfold"
    return run(*(replaced.get(word, word) for word in words))


def test_without_a_worker_the_backlog_grows_and_afterwards_the_chart_has_its_peak(page, memory, url, start_worker):
    memory.session("s").append(user("hello"))
    memory.stats()
    memory.worker.stop()
    memory.session("s").extend(conversation(25))
    memory.scoped("default", "stranger").session("s").extend(conversation(3))
    with serving(url) as http:
        visit(page, http, "health")
        expect(warning(page, "No worker is running")).to_contain_text(f"memfold worker --data DIR --store {url}")
        expect(page.get_by_role("link", name="Sessions")).to_be_visible()
        expect(tile(page, "Lag").locator(".figure")).to_have_text("100 events")
        for number in range(150):
            memory.session(f"s{number % 3}").append(user(f"Turn {number}"))
        expect(tile(page, "Lag").locator(".figure")).to_have_text("250 events")
        start_worker()
        expect(tile(page, "Lag")).to_contain_text("every view is up to date")
        expect(chart(page, "Lag")).to_contain_text("The most was 250.")
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.locator("#notice")).to_be_empty()
    assert 250 in [sample["lag"] for sample in memory.stats(history=True)["history"]]


def test_a_page_that_failed_for_want_of_a_worker_comes_back(page, memory, url, start_worker):
    memory.remember("The depot opens at six")
    memory.sync()
    memory.worker.stop()
    with serving(url) as http:
        visit(page, http, "facts")
        expect(page.get_by_role("alert")).to_contain_text(f"--store {url}")
        start_worker()
        expect(page.locator("main")).to_contain_text("The depot opens at six")
    expect(page.locator("#stale")).to_contain_text("The server did not answer")
    expect(page.locator("main")).to_contain_text("The depot opens at six")


def test_a_redis_that_came_back_empty_is_a_warning(page, memory, url, client, start_worker):
    memory.session("s").append(user("kept"))
    memory.sync()
    memory.worker.stop()
    memory.session("s").append(user("lost"))
    client.flushall()
    start_worker()
    said = "Redis came back empty; events that were not yet archived are lost"
    eventually(lambda: said in run("status", store=url).output)
    with serving(url) as http:
        visit(page, http, "health")
        expect(warning(page, said)).to_be_visible()
        expect(page.locator("main")).not_to_contain_text("every view is up to date")


@pytest.mark.parametrize("worker_runs", [False, True])
def test_the_loss_of_a_new_scopes_only_events_is_a_warning_until_it_is_dismissed(
    page, memory, url, client, start_worker, worker_runs
):
    if not worker_runs:
        memory.scoped(ON_SHARD[0]).session("s").append(user("kept"))
        memory.sync()
        memory.worker.stop()
        memory.scoped(ON_SHARD[1]).session("s").append(user("lost"))
    client.flushall()
    if not worker_runs:
        start_worker()
    with serving(url, shards=2) as http:
        visit(page, http, "health", scope=ON_SHARD[1])
        warning(page, "Redis came back empty").get_by_role("button", name="Dismiss").click()
        page.reload()
        expect(page.locator("main")).to_contain_text("Nothing is stored here yet")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_while_redis_is_down_the_frame_says_why_and_a_restart_that_lost_nothing_is_no_alarm(page, site):
    with Memory(site.url) as memory:
        memory.session("s").append(user("hello"))
        memory.sync()
    site.kill()
    with serving(site.url) as http:
        refusal = http.get("/v1/facts")
        assert (refusal.status_code, refusal.json()["error"]) == (503, "Unavailable")
        visit(page, http, "health")
        expect(warning(page, "nothing answers there")).not_to_contain_text("Error 111")
        expect(page.get_by_role("link", name="Sessions")).to_be_visible()
        site.start()
        expect(page.get_by_role("note")).to_contain_text("Redis restarted")
        expect(tile(page, "Lag")).to_contain_text("every view is up to date")
        expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("measured", [1000, 10])
def test_the_size_in_redis_is_that_of_status_or_marked_as_an_estimate(page, memory, url, monkeypatch, measured):
    monkeypatch.setattr(stats, "_MEASURED", measured)
    for number in range(40):
        memory.session(f"s{number}").extend(conversation(20 if number % 7 == 3 else 1))
    memory.sync()
    whole = sum(shard.get("redis_bytes", 0) for shard in Operator(memory).status()["shards"])
    with serving(url) as http:
        visit(page, http, "health")
        figure = tile(page, "In Redis").locator(".figure").inner_text()
    assert figure.startswith("about ") if measured < 40 else figure == f"{float(f'{whole / 1000:.3}'):g} kB"


def test_appends_that_are_refused_for_a_quota_are_a_warning_to_that_tenant(page, open_memory, url, start_worker):
    quotas = {"acme": {"archive_bytes": 500}, "globex": {"backlog_bytes": 5000}}
    memory = open_memory(shards=1, tenant_quotas=quotas)

    def refused(tenant, error):
        try:
            memory.scoped("default", tenant).session("s").extend(conversation(3))
        except error:
            return True

    eventually(lambda: refused("acme", QuotaExceeded))
    with serving(url, TOKENS) as http:
        visit(page, http, "health")
        sign_in(page, TOKENS["acme"])
        expect(warning(page, "Appends are refused")).to_contain_text("archive_bytes quota")
        expect(page.locator("main")).not_to_contain_text("every view is up to date")
        click(page, "text=Sign out")
        sign_in(page, TOKENS["globex"])
        expect(page.locator("main")).to_contain_text("Nothing is stored here yet")
        expect(page.get_by_role("alert")).to_have_count(0)
        memory.worker.stop()
        eventually(lambda: refused("globex", BacklogFull))
        expect(warning(page, "Appends are refused")).to_contain_text("backlog_bytes quota")
        start_worker(shards=1, tenant_quotas=quotas)
        expect(tile(page, "Lag")).to_contain_text("every view is up to date")


def test_a_shard_without_a_worker_leaves_the_others_scopes_open(page, url, start_worker):
    start_worker(numbers=[0])
    with Memory(url, timeout=20) as memory, serving(url) as http:
        for scope in ON_SHARD.values():
            memory.scoped(scope).remember(f"This is {scope}")
        visit(page, http, "facts", scope=ON_SHARD[0])
        expect(page.locator("main")).to_contain_text(f"This is {ON_SHARD[0]}")
        expect(page.locator("#notice")).to_contain_text("No worker answers for shard 1,")
        expect(scopes(page)).to_have_text(sorted(ON_SHARD.values()))
        visit(page, http, "health", scope=ON_SHARD[1])
        expect(warning(page, "No worker is running for shard 1,")).to_be_visible()
        with pytest.raises(Unavailable, match="none is running for shard 1;"):
            memory.scopes()


def test_the_page_status_and_the_demo_agree_on_each_figure(page, tmp_path):
    demo = json.loads(run("demo", "--json", store=tmp_path / "demo").stdout)
    with Memory(demo["store"]) as memory, serving(demo["store"]) as http:
        memory.remember("The freeze has begun", key="freeze", at="2099-01-01")
        memory.sync()
        visit(page, http, "health")
        stats, facts = memory.stats(), memory.facts()
        shards = json.loads(run("status", "--json", store=demo["store"]).stdout)["shards"]
        printed = run("status", store=demo["store"]).output
        (status,) = [shard for shard in shards if shard.get("events")]
        for name in ("events", "event_bytes", "stored_bytes", "sessions", "redis_bytes", "facts", "contexts_today"):
            assert status[name] == stats[name], name
        assert status["tenants"]["default"]["facts"] == len(facts)
        assert status["facts"] == len(facts) < status["fact_versions"] == stats["quotas"]["facts"]["used"]
        assert demo["samples"][-1]["redis_bytes"] == pytest.approx(status["redis_bytes"], rel=0.1)
        expect(tile(page, "Facts").locator(".figure")).to_have_text(str(len(facts)))
        expect(tile(page, "In Redis").locator(".figure")).to_have_text(f"{status['redis_bytes'] / 1000:.3g} kB")
    today = status["contexts_today"]
    assert today["contexts"] and f"{today['history_tokens'] - today['context_tokens']:,} saved today" in printed


def test_savings_are_the_scopes_own_and_count_without_a_later_request(page, memory, url):
    for scope in ("busy", "quiet"):
        memory.scoped(scope).session("s").extend(conversation(60))
    memory.sync()
    with serving(url) as http:
        asked = {"scope": "busy", "session": "s", "budget": 1000}
        sent = sum(http.post("/v1/context", json=asked).json()["tokens"] for _ in range(10))
        eventually(lambda: memory.scoped("busy").stats()["contexts_today"]["context_tokens"] == sent)
        visit(page, http, "health", scope="busy")
        expect(tile(page, "Tokens saved today")).to_contain_text("in 10 contexts")
        expect(chart(page, "Tokens saved").locator(".key b").first).to_contain_text("K")
        page.get_by_label("Scope", exact=True).select_option("quiet")
        expect(tile(page, "Tokens saved today")).to_contain_text("no context was asked for")
        expect(chart(page, "Tokens saved").locator(".key b")).to_have_text(["0", "0"])


def test_a_new_scope_appears_in_the_picker_and_the_first_is_opened(page, memory, url):
    with serving(url) as http:
        visit(page, http, "health")
        memory.scoped("first").session("s").append(user("hello"))
        expect(tile(page, "History")).to_contain_text("1 event in 1 session")
        memory.scoped("another").session("s").append(user("hello"))
        expect(scopes(page)).to_have_text(["another", "first"])
        expect(page.get_by_label("Scope", exact=True)).to_have_value("first")


def test_nothing_of_one_tenant_stays_for_the_next_after_signing_out_or_a_revocation(page, memory, url, tmp_path):
    for tenant in TOKENS:
        for scope in ("app", "lab"):
            memory.scoped(f"{tenant}-{scope}", tenant).remember(f"This belongs to {tenant}")

    def shows_only(scope, former):
        expect(page.get_by_label("Scope", exact=True)).to_have_value(scope)
        expect(page).to_have_title(re.compile(scope))
        assert former not in page.url + page.content()

    with serving(url, path := write_tokens(tmp_path / "tokens.toml", TOKENS)) as http:
        visit(page, http, "health", scope="acme-lab")
        sign_in(page, TOKENS["acme"])
        shows_only("acme-lab", "globex")
        click(page, "text=Sign out")
        assert "acme" not in page.url + page.content()
        sign_in(page, TOKENS["globex"])
        shows_only("globex-app", "acme")
        click(page, "nav >> text=Facts")
        click(page, "text=Sign out")
        sign_in(page, TOKENS["acme"])
        page.go_back()
        expect(page.locator("h1")).to_have_text("Health")
        shows_only("acme-app", "globex")
        click(page, "text=Sign out")
        sign_in(page, TOKENS["globex"])
        page.get_by_label("Scope", exact=True).select_option("globex-lab")
        shows_only("globex-lab", "acme")
        write_tokens(path, {"acme": TOKENS["acme"]})
        expect(warning(page, "revoked")).to_be_visible()
        assert "globex" not in page.content()
        sign_in(page, TOKENS["acme"])
        shows_only("acme-app", "globex")


def test_a_read_only_token_is_marked_and_the_server_refuses_it_every_change(page, memory, url):
    acme = memory.scoped("default", "acme")
    acme.remember("The database is on port 5433")
    acme.session("s").append(user("Which port is the database on?"))
    (fact,) = acme.facts()
    reads = {
        "context": {"session": "s", "query": "database port"},
        "recall": {"query": "port"},
        "scan": {"text": "5433"},
        "attempts": {},
        "warning": {"tool": "fetch", "arguments": {"url": "https://alder.example"}},
        "sync": {},
    }
    changes = {
        "append": {"session": "s", "messages": [user("hello")]},
        "record": {"session": "s", "kind": "goal", "data": "Ship"},
        "end": {"session": "s"},
        "rewind": {"session": "s"},
        "remember": {"text": "The depot is shut"},
        "revise": {"fact": fact.id, "text": "The database is on port 1"},
        "withdraw": {"fact": fact.id},
        "forget": {"whole": "tenant"},
    }
    posts = {route.name for route in api.router.routes if "POST" in route.methods}
    assert posts == {*reads, *changes, "query"}, "a new route needs a case here"
    attempt = """([name, body]) => import("./static/client.js").then(({post}) => post(`v1/${name}`, body))
        .then(() => "done", (error) => `${error.status} ${error.message}`)"""
    with serving(url, {"acme": [TOKENS["acme"], {"token": READ_ONLY, "read_only": True}]}) as http:
        visit(page, http, "health")
        sign_in(page, READ_ONLY)
        expect(page.locator("#who")).to_contain_text("read-only")
        for case in changes.items():
            assert page.evaluate(attempt, list(case)).startswith("403 this token is read-only"), case
        for case in reads.items():
            assert page.evaluate(attempt, list(case)) == "done", case
        assert [each.text for each in acme.facts()] == [fact.text]
        kinds = {event.kind for event in Operator(acme).read("s")}
        assert kinds == {"message"}
        click(page, "text=Sign out")
        sign_in(page, TOKENS["acme"])
        expect(page.locator("#who")).not_to_contain_text("read-only")
        assert page.evaluate(attempt, ["context", reads["context"]]) == "done"
        assert {event.kind for event in Operator(acme).read("s")} > kinds


@pytest.mark.skipif(not shutil.which("curl"), reason="no curl on PATH")
def test_the_api_pages_requests_work_as_they_stand_and_fit_a_phone(page, memory, url):
    scope = "Ann's app"
    page.set_viewport_size({"width": 375, "height": 700})
    with serving(url, TOKENS) as http:
        visit(page, http, "api", scope=scope)
        sign_in(page, TOKENS["acme"])
        expect(page.locator("main pre").first).to_contain_text("Content-Type: application/json")
        page.locator("details").evaluate_all("(all) => all.forEach((each) => (each.open = true))")
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        widths = "(all) => all.filter((each) => each.innerText.length > 30).map((each) => each.clientWidth)"
        assert min(page.locator("summary > *, .argument > :last-child").evaluate_all(widths)) > 280
        expect(page.get_by_role("link", name="API", exact=True)).to_be_in_viewport(ratio=1)
        assert TOKENS["acme"] not in page.content()
        failures = {}
        for text in page.locator("main pre").all_inner_texts():
            environment = {"PATH": os.environ["PATH"], "TOKEN": TOKENS["acme"]}
            done = subprocess.run(["sh", "-c", text], env=environment, capture_output=True, check=True, timeout=60)
            if isinstance(reply := json.loads(done.stdout.splitlines()[0]), dict) and "error" in reply:
                failures[re.search(r"/v1/(\w+)", text)[1]] = reply["error"]
    assert failures == dict.fromkeys(("revise", "withdraw", "query", "event"), "NotFound"), "these need a real name"
    assert memory.scoped(scope, "acme").session("ticket-42").events()[0].data == user("Where is order ORD-1042?")


def test_a_suggested_command_reaches_the_store_and_scope_on_the_page(page, memory, url, tmp_path):
    (log := tmp_path / "log.jsonl").write_text(json.dumps(user("hello")) + "\n")
    with serving(url, tenant="acme") as http:
        visit(page, http, "health", scope="Ann's $app")
        run_suggested(page.locator(".empty pre"), PATH=log)
        expect(tile(page, "History")).to_contain_text("1 event")
        completed = '(text) => import("./static/client.js").then((client) => client.withFullCommands(text))'
        for name in ("worker", "doctor", "status", "retry", "rebuild", "facts", "sessions"):
            _, *words = shlex.split(page.evaluate(completed, f"`memfold {name}`").strip("`"))
            assert url in words
            run(*words, "--help")  # An option that the command lacks fails even so.


def test_spending_a_pause_and_degraded_summaries_show_and_pass(page, open_memory, url, model):
    memory = open_memory(model="m", input_price=300, output_price=1500).scoped("app")
    model.answer = Raw(429, {"error": {"code": "insufficient_quota", "message": "No"}})
    memory.session("s").extend(conversation(5))
    memory.session("s").end()
    with serving(url) as http:
        visit(page, http, "health", scope="app")
        expect(warning(page, "Model work is paused")).to_contain_text("out of credit")
        model.answer = lambda _: "This is no summary."
        run("retry", "--scope", "app", store=url, code=1)
        expect(warning(page, "Degraded summaries")).to_be_visible()
        expect(warning(page, "paused")).to_have_count(0)
        visit(page, http, "summaries", scope="app")
        expect(page.locator("main")).to_contain_text("ORD-000004")
        visit(page, http, "health", scope="app")
        model.answer = faithful
        run_suggested(warning(page, "Degraded summaries").locator("code"))
        expect(page.get_by_role("alert")).to_have_count(0)
        spent = memory.stats()
        tokens = spent["spent_today"]["model_tokens"]
        expect(tile(page, "Model spend today")).to_contain_text(f"{tokens:,} model tokens")
        expect(tile(page, "Model spend today").locator(".figure")).to_have_text(f"${spent['cost_today']:.2f}")
    assert f"{tokens:,} spent today on the model" in run("status", store=url).output


def test_with_an_embedder_search_finds_by_meaning_and_its_use_shows(page, open_memory, url, model):
    model.embed = lambda text: [1.0, 0.0] if re.search("lorry|truck", text) else [0.0, 1.0]
    memory = open_memory(embedding_model="e", quota={"daily_embeddings": 1000})
    lorry = "The lorry leaves the northern depot at six every morning"
    for text in (lorry, "Invoices go out to all of the customers on Friday afternoons"):
        memory.remember(text)
    eventually(lambda: memory.recall("truck"))
    with serving(url) as http:
        visit(page, http, "search", query="truck")
        expect(page.locator(".hits .words").first).to_have_text(lorry)
        visit(page, http, "health")
        spent = memory.stats()["spent_today"]
        expect(tile(page, "Model spend today")).to_contain_text(f"{spent['embedding_tokens']} embedded tokens")
        expect(page.locator(".quotas > div", has_text="Embeddings")).to_contain_text(f"{spent['embeddings']} of 1K")
        model.embeddings_reply = lambda _: Raw(401, {"error": {"code": "bad_key", "message": "No"}})
        memory.remember("The northern depot shuts at nine in the evening on weekdays")
        expect(warning(page, "paused")).to_contain_text("401")


def test_every_page_works_on_a_cluster_and_a_backlog_shows_there(page, tmp_path):
    with Cluster() as cluster, Memory(cluster.url, shards=2, timeout=20) as memory, serving(cluster.url) as http:
        assert cluster.node_of(0) != cluster.node_of(1)
        scope = memory.scoped(ON_SHARD[1])
        scope.session("run").extend(conversation(30))
        scope.session("run").end()
        scope.remember("The depot opens at six")
        memory.scoped(ON_SHARD[0]).remember("The office opens at nine")
        visit(page, http, "health", scope=scope.scope)
        expect(tile(page, "Lag").locator(".figure")).to_have_text("122 events")
        worker = RunningWorker(cluster.url, tmp_path / "data", shards=2)
        cluster.callback(worker.stop)
        scope.sync()
        http.post("/v1/context", json={"scope": scope.scope, "session": "run", "budget": 1000}).raise_for_status()
        expect(tile(page, "Tokens saved today")).to_contain_text("in 1 context")
        expect(chart(page, "Lag")).to_contain_text("The most was 12")
        expect(scopes(page)).to_have_text(sorted(ON_SHARD.values()))
        for name, values, words in [
            ("briefing", {}, "The depot opens at six"),
            ("summaries", {}, "ORD-0000"),
            ("sessions", {"session": "run"}, "ORD-000029"),
            ("facts", {}, "The depot opens at six"),
            ("search", {"query": "depot opens"}, "The depot opens at six"),
        ]:
            visit(page, http, name, scope=scope.scope, **values)
            expect(page.locator("main")).to_contain_text(words)
            expect(page.get_by_role("alert")).to_have_count(0)
