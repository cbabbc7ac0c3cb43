"""The HTTP API, through a real server on loopback."""

import itertools
import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import msgspec
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from support import call, conversation, result, run, user
from support.serving import TOKENS, bearer, serving

from memfold import InvalidInput
from memfold.server import api, app, dashboard, tokens

JSON = {"Content-Type": "application/json"}
HELLO = {"session": "s", "messages": [user("hello")]}


@pytest.fixture
def http(memory, url):
    with serving(url) as client:
        yield client


@pytest.fixture
def guarded(memory, url):
    with serving(url, TOKENS) as client:
        yield client


def ask(http, method, path, headers=None, status=200, **arguments):
    where = {"params": arguments} if method == "GET" else {"content": json.dumps(arguments)}
    response = http.request(method, path, headers=JSON | (headers or {}), **where)
    assert response.status_code == status, response.text
    if response.headers["Content-Type"] == "application/x-ndjson":
        return [json.loads(line) for line in response.iter_lines()]
    return response.json()


def get(http, name, *more, **arguments):
    return ask(http, "GET", f"/v1/{name}", *more, **arguments)


def post(http, name, *more, **arguments):
    return ask(http, "POST", f"/v1/{name}", *more, **arguments)


def plain(value):
    return json.loads(msgspec.json.encode(value, enc_hook=int))


def test_an_export_is_that_of_the_command(http, memory, url):
    memory.session("s").extend([*conversation(300), user("lone \ud83d")])
    memory.remember("The port is 5433")
    written = [json.loads(line) for line in run("export", "--derived", store=url).stdout.splitlines()]
    assert {row.get("derived") for row in written} == {None, "fact", "summary"}
    assert get(http, "export", derived=True) == written
    assert get(http, "export") == written[:1202]


def test_an_agent_gets_what_the_library_gives(http, memory):
    messages, session = conversation(60), memory.session("s")
    receipts = post(http, "append", session="s", messages=messages, at="2026-01-05T09:00Z")
    post(http, "record", session="s", kind="artifact", data={"path": "out.csv"}, id="made", at="2026-01-05T09:01Z")
    post(http, "remember", text="The database is on port 5432", key="port")
    post(http, "remember", text="The database is on port 5433", key="port")
    post(http, "end", session="s")
    post(http, "sync")

    assert [event.data for event in session.events()] == [*messages, {"path": "out.csv"}]
    context = post(http, "context", session="s", budget=1000)
    assert context == plain(session.context(1000)) and context["omitted"] > 0
    converted = post(http, "context", session="s", budget=1000, format="anthropic")
    assert converted == plain(session.context(1000, format="anthropic")) != context
    early = receipts[9]["id"]
    assert post(http, "context", session="s", as_of=early) == plain(session.context(as_of=early))
    assert [event["data"] for event in get(http, "events", session="s", start=7, limit=3)] == messages[7:10]
    assert get(http, "event", session="s", id="made")["position"] == 240
    assert [fact["text"][-4:] for fact in get(http, "facts", key="port", history=True)] == ["5432", "5433"]
    hit = post(http, "recall", query="which port?")[0]
    assert get(http, "event", **hit["sources"][0])["data"]["text"] == hit["text"] == "The database is on port 5433"
    assert get(http, "summary", level="day", key="2026-01-05") == plain(memory.summary("day", "2026-01-05")) is not None
    assert get(http, "summary", level="session", key="s")["text"] == session.summary().text
    assert get(http, "sessions") == plain(memory.sessions())

    assert post(http, "forget", session="s", event="made")["removed"]["events"] == 1
    post(http, "forget", fact=hit["fact"])
    assert len(session.events()) == 240 and "5433" not in str(memory.facts())
    post(http, "forget", whole="scope")
    assert memory.sessions() == []


def test_a_scan_finds_a_masked_key_and_a_dry_run_leaves_it(http, memory):
    key = "sk-" + "a1B2c3D4" * 5
    post(http, "append", session="s", messages=[user("hello"), user(f"Use {key}")], ids=["hello", "leak"])
    (match,) = post(http, "scan", text=key)
    assert (match["session"], match["id"], match["popped"]) == ("s", "leak", False)
    assert post(http, "scan", scope="other", text=key) == []
    assert get(http, "event", session="s", id="leak", masked=True)["data"] == user("Use [REDACTED]")

    planned = post(http, "forget", session="s", event="leak", dry_run=True)
    assert planned["events"] == [{"session": "s", "id": "leak"}] and planned["checked"] == []
    for whole in ("scope", "tenant"):
        assert post(http, "forget", whole=whole, dry_run=True)["removed"]["events"] == 2
    assert post(http, "scan", text=key) == [match]

    assert post(http, "forget", session="s", event="leak")["events"] == planned["events"]
    assert post(http, "scan", text=key) == []


SPEND = """
from memfold import Projection

class Spend(Projection):
    name = "spend"
    schema = "CREATE TABLE spend (scope_id INTEGER, vendor TEXT, cents INTEGER)"

    def apply(self, fold, event):
        if event.kind == "purchase":
            row = (fold.scope_id, event.data["vendor"], event.data["cents"])
            fold.db.run("INSERT INTO spend VALUES (?, ?, ?)", row)

    def query(self, view, vendor):
        sql = "SELECT total(cents) FROM spend WHERE scope_id = ? AND vendor = ?"
        return {"cents": view.db.value(sql, view.scope_id, vendor)}
"""


def test_a_query_is_answered_by_the_projection_for_one_scope_of_one_tenant(tmp_path, monkeypatch):
    (tmp_path / "spend_over_http.py").write_text(SPEND)
    monkeypatch.syspath_prepend(tmp_path)
    paper = {"projection": "spend", "arguments": {"vendor": "paper"}}
    with serving(tmp_path / "store", TOKENS, projections=["spend_over_http:Spend"]) as http:
        http.headers.update(bearer("acme"))
        for cents in (1200, 300):
            post(http, "record", session="s", kind="purchase", data={"vendor": "paper", "cents": cents})
        assert post(http, "query", **paper) == {"cents": 1500}
        assert post(http, "query", scope="other", **paper) == {"cents": 0}
        assert post(http, "query", bearer("globex"), **paper) == {"cents": 0}
        assert post(http, "query", status=404, projection="absent")["error"] == "NotFound"
        for wrong in ({}, {"self": 1}, {"projection": "paper"}):
            assert post(http, "query", status=422, projection="spend", arguments=wrong)["error"] == "InvalidInput"


def test_pages_of_events_are_cut_by_size_and_miss_nothing(http, memory):
    session, pages, start = memory.session("s"), [], 0
    ids = [session.record("blob", "x" * 1_500_000).id for _ in range(4)]
    session.end()
    ids += [receipt.id for receipt in session.extend(conversation(20))]
    while page := get(http, "events", session="s", start=start, limit=60):
        pages.append([event["id"] for event in page])
        start = page[-1]["position"] + 1
    assert pages == [ids[:3], ids[3:63], ids[63:]]


def test_the_tokens_that_contexts_save_are_counted(http):
    post(http, "append", scope="alice", session="s", messages=conversation(60))
    sent = [post(http, "context", scope="alice", session="s", budget=1000)["tokens"] for _ in range(3)]
    post(http, "sync", scope="alice")
    assert get(http, "stats", scope="alice")["spent_today"]["context_tokens"] == sum(sent)


@pytest.mark.parametrize("name", ["a/b", "..", "a b?c=d&e#f%2F+", "세션 🧠", " padded "])
def test_any_name_and_any_text_come_back_exactly(http, memory, name):
    message = user("NUL \0, half a pair \ud83d, a backslash \\") | {"big": 2**70, "half \udc00": [None, 1.5]}
    post(http, "append", scope=name, session=name, messages=[message], ids=[name])
    assert get(http, "event", scope=name, session=name, id=name)["data"] == message
    assert memory.scoped(name).session(name).event(name).data == message
    assert get(http, "scopes") == [name]


def test_errors_have_a_status_a_name_and_a_message(http, memory):
    post(http, "append", **HELLO, ids=["1"])
    assert post(http, "append", **HELLO, ids=["1"]) == [{"id": "1", "duplicate": True, "pending": False}]
    assert post(http, "append", status=409, session="s", messages=[user("other")], ids=["1"])["error"] == "Conflict"
    assert post(http, "context", status=422, session="s", budget=1)["error"] == "BudgetTooSmall"
    assert get(http, "event", status=404, session="s", id="2")["message"] == "session 's' has no event '2'"
    assert post(http, "append", status=422, session="s") == {
        "error": "InvalidInput",
        "message": "messages: Field required",
    }
    assert "at most 1000" in post(http, "append", status=422, session="s", messages=[user("x")] * 1001)["message"]
    memory.worker.stop()
    assert "memfold worker" in get(http, "facts", status=503)["message"]
    assert post(http, "context", session="s")["messages"] == [user("hello")]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff\xfe\xfd",
        b"[" * 100_000,
        b'{"session": "s", "kind": "k", "data": NaN}',
        b'{"session": "s", "kind": "k", "data": ' + b"9" * 5000 + b"}",
        b'{"session": "s", "kind": "k", "data": ' + b"[" * 500 + b"]" * 500 + b"}",
        b'{"session": "\\ud800", "kind": "k", "data": 1}',
        b'{"session": "s", "kind": "k", "data": 1, "\\ud800": 1}',
        b'{"session": "s", "kind": "k", "data": 1, "at": "\\ud800"}',
        b'{"session": "s", "kind": "memfold.policy", "data": {}}',
    ],
    ids=lambda body: ascii(body[-24:]),
)
def test_a_bad_body_is_refused_and_writes_nothing(http, memory, body):
    response = http.post("/v1/record", content=body, headers=JSON)
    assert response.status_code in (400, 422) and response.json()["error"] == "InvalidInput"
    assert memory.scopes() == []


def test_a_misplaced_argument_never_falls_back_to_the_default_scope(http, memory):
    post(http, "append", **HELLO)
    assert http.post("/v1/forget?scope=alice", json={"whole": "scope"}).status_code == 400
    for arguments in ({"scop": "alice", "whole": "scope"}, {"scope": "", "whole": "scope"}, {"scope": "default"}):
        post(http, "forget", status=422, **arguments)
    get(http, "sessions", status=422, scop="alice")
    assert len(memory.session("s").events()) == 1


def test_a_null_scope_is_refused_even_by_a_server_for_one_scope(http, memory):
    assert "scope" in post(http, "append", status=422, scope=None, **HELLO)["message"]
    post(http, "context", status=422, scope=None, session="s")
    assert memory.scopes() == []


def test_a_missing_scope_is_refused_unless_the_server_is_for_one(memory, url):
    memory.remember("Bob lives at 12 Elm Road")
    with serving(url, for_one_scope=False) as http:
        refusals = [
            post(http, "append", status=422, **HELLO),
            post(http, "context", status=422, session="s"),
            post(http, "recall", status=422, query="Bob"),
            post(http, "forget", status=422, whole="scope"),
            get(http, "facts", status=422),
            ask(http, "GET", "/dashboard/briefing", status=422),
        ]
        assert all("--scope" in each["message"] for each in refusals)
        assert get(http, "scopes") == ["default"] and len(get(http, "facts", scope="default")) == 1
        assert post(http, "forget", whole="tenant")["removed"]["events"] == 1


def test_a_body_has_a_limit_whether_or_not_its_length_is_declared(memory, url):
    fits = json.dumps(HELLO).encode().ljust(2000)
    with serving(url, body_bytes=2000) as http:
        for content in (fits + b" ", iter([fits, b" "])):
            refusal = http.post("/v1/append", content=content, headers=JSON)
            assert (refusal.status_code, refusal.json()["error"]) == (413, "BodyTooLarge")
        assert memory.sessions() == []
        assert http.post("/v1/append", content=fits, headers=JSON).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test", "Origin": "http://rebound.test", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.rebound.test"},
        {"Host": "localhost.rebound.test:7437"},
    ],
    ids=str,
)
def test_a_page_on_another_origin_neither_reads_nor_writes(http, memory, headers):
    post(http, "append", headers, status=403, **HELLO)
    get(http, "sessions", headers, status=403)
    preflight = http.options("/v1/append", headers=headers | {"Access-Control-Request-Method": "POST"})
    assert preflight.status_code == 403 and "access-control-allow-origin" not in preflight.headers
    assert memory.sessions() == []


def test_rewind_takes_back_the_newest_events(http, memory):
    said = [user(f"Message {number}") for number in range(5)]
    post(http, "append", session="s", messages=said)
    for count in (0, 2):
        assert post(http, "rewind", session="s", count=count) is None
    for count in (-1, True, None):
        post(http, "rewind", status=422, session="s", count=count)
    assert post(http, "context", session="s")["messages"] == said[:3]
    assert [match.popped for match in memory.scan("Message 4")] == [True]


def test_its_own_origin_is_served_under_every_loopback_name(http):
    for host in ("localhost:7437", "LOCALHOST", "127.0.0.1:7437", "[::1]:7437"):
        post(http, "append", {"Host": host, "Origin": f"http://{host}"}, **HELLO)
    assert len(get(http, "events", session="s")) == 4
    post(http, "append", {"Content-Type": "text/plain"}, status=415, **HELLO)


def test_with_tokens_every_route_needs_one(guarded):
    wrong = [{}, {"Authorization": "Bearer " + "x" * 25}, {"Authorization": f"Basic {TOKENS['acme']}"}]
    for route in (*api.router.routes, *dashboard.router.routes):
        for headers in wrong:
            assert ask(guarded, *route.methods, route.path, headers, status=401)["error"] == "Unauthorized"
    for path in ("/static/%2e%2e/v1/scopes", "/static/%2e%2e/tokens.py"):
        assert guarded.get(path).status_code == 404
    assert get(guarded, "stats", bearer("acme") | {"Host": "memory.test"})["tenant"] == "acme"


def test_one_tenants_token_reads_and_erases_nothing_of_anothers(guarded, memory):
    acme, globex, place = bearer("acme"), bearer("globex"), {"scope": "shared"}
    step = place | {"session": "s"}
    post(guarded, "append", acme, **step, messages=[user("The launch is called Bluebird.")], ids=["1"])
    post(guarded, "append", acme, scope="Bluebird", **HELLO)
    post(guarded, "remember", acme, **place, text="The launch is called Bluebird")
    post(guarded, "append", acme, **place, session="Bluebird", messages=[user("hello")])
    tried = [call("1", "launch", code="Bluebird"), result("1", "Error: not ready")]
    post(guarded, "append", acme, **place, session="tools", messages=tried)
    post(guarded, "sync", acme, **place)
    reads = {
        "/v1/attempts": place,
        "/v1/warning": place | {"tool": "launch", "arguments": {"code": "Bluebird"}},
        "/v1/context": step | {"query": "launch"},
        "/v1/recall": place | {"query": "launch"},
        "/v1/scan": place | {"text": "hello"},
        "/v1/scopes": {},
        "/v1/sessions": place,
        "/v1/events": step,
        "/v1/event": step | {"id": "1"},
        "/v1/summary": place,
        "/v1/facts": place,
        "/v1/export": place | {"derived": True},
        "/v1/briefing": place,
        "/dashboard/steps": step,
        "/dashboard/event": step | {"id": "1"},
        "/dashboard/context": step | {"as_of": "1"},
        "/dashboard/search": place | {"query": "launch"},
        "/dashboard/saying": place | {"words": "hello"},
        "/dashboard/briefing": place,
        "/dashboard/titles": place,
    }
    methods = {route.path: min(route.methods) for route in (*api.router.routes, *dashboard.router.routes)}
    others = {f"/v1/{name}" for name in ("append", "record", "end", "remember", "forget", "sync", "stats", "query")}
    others |= {"/v1/revise", "/v1/withdraw", "/v1/rewind", "/dashboard/strike"}
    assert methods.keys() == reads.keys() | others, "a new route needs a case here"

    def seen(headers):
        return {path for path in reads if "Bluebird" in str(ask(guarded, methods[path], path, headers, **reads[path]))}

    assert seen(acme) == reads.keys()
    post(guarded, "append", globex, **step, messages=[user("The launch is late.")], ids=["1"])
    assert seen(globex) == set()
    stats = get(guarded, "stats", globex, **place)
    assert (stats["tenant"], stats["events"], stats["facts"]) == ("globex", 1, 0)
    get(guarded, "facts", globex, status=422, tenant="acme", **place)

    (fact,) = get(guarded, "facts", acme, **place)
    ask(guarded, "POST", "/dashboard/strike", globex, status=404, line="The launch is called Bluebird.", **place)
    post(guarded, "forget", globex, status=404, fact=fact["id"], **place)
    post(guarded, "forget", globex, whole="tenant")
    assert get(guarded, "scopes", globex) == [] and seen(acme) == reads.keys()


@pytest.mark.slow
def test_requests_generated_from_the_openapi_document_get_the_replies_that_it_describes(guarded, memory):
    headers, served, turns = bearer("acme"), set(), itertools.count()
    real = {"session": "ticket-42", "id": "1"}
    schema = schemathesis.openapi.from_dict(guarded.get("/openapi.json").json())
    schema.validate()
    wanted = [not_a_server_error, checks.status_code_conformance, checks.response_schema_conformance]
    post(guarded, "append", headers, session="ticket-42", messages=conversation(3), ids=[*map(str, range(12))])
    post(guarded, "remember", headers, text="The database is on port 5433")

    def check(case):
        for part in (case.body, case.query):  # Generated names hold nothing, so point some requests at real data.
            if isinstance(part, dict) and next(turns) % 2:
                part.pop("scope", None)
                part.update({name: value for name, value in real.items() if name in part})
        if case.call_and_validate(guarded.url, headers=headers, checks=wanted).status_code == 200:
            served.add(case.path)

    operations = [each.ok() for each in schema.get_all_operations()]
    for operation in sorted(operations, key=lambda each: each.path == "/v1/forget"):
        for mode in schemathesis.GenerationMode if operation.query or operation.body else ():
            cases = given(operation.as_strategy(generation_mode=mode))
            settings(max_examples=25, suppress_health_check=list(HealthCheck))(cases(check))()
    assert served >= {f"/v1/{name}" for name in ("append", "context", "recall", "remember", "events", "summary")}


def test_any_address_but_loopback_needs_tokens(url):
    for host in ("0.0.0.0", "::", ""):
        assert "--tokens" in run("serve", "--host", host, "--port", 0, store=url, code=2).output


def test_a_port_in_use_is_named(url):
    with app.listen("127.0.0.1", 0, None) as taken:
        assert "already in use" in run("serve", "--port", taken.getsockname()[1], store=url, code=1).output


def test_a_tokens_file_may_be_saved_by_any_editor(tmp_path):
    path, old, new = tmp_path / "tokens.toml", "o" * 20, "n" * 20
    path.write_bytes(f'\ufeff# Tenants\r\n\r\n"münchen.de" = ["{old}", " {new} "]  # Rotating.\r\n'.encode())
    known = tokens.Tokens(path)
    assert [known.grant_of(f"bearer {each}") for each in (old, new, new[1:])] == [tokens.Grant("münchen.de")] * 2 + [
        None
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no tokens"),
        ('acme = "hunter2"', "20 to 512"),
        ("acme = hunter2hunter2hunter2", "line 1"),
        ('acme.com = "hunter2hunter2hunter2"', "quote a name"),
        ('a = "hunter2hunter2hunter2"\nb = "hunter2hunter2hunter2"', "same token"),
        ('a = { token = "hunter2hunter2hunter2", readonly = true }', "read_only = true"),
        ('a = { token = "hunter2hunter2hunter2", read_only = "yes" }', "read_only = true"),
        ('a = ["hunter2hunter2hunter2", { token = "hunter2hunter2hunter2", read_only = true }]', "twice"),
    ],
)
def test_a_bad_tokens_file_names_the_cause_and_no_token(tmp_path, text, cause):
    (path := tmp_path / "tokens.toml").write_text(text)
    with pytest.raises(InvalidInput, match=cause) as caught:
        tokens.Tokens(path)
    assert "hunter2" not in str(caught.value)


def test_the_command_serves_on_loopback_until_sigterm(memory, url, tmp_path):
    (tmp_path / "tokens.toml").write_text(f'acme = "{TOKENS["acme"]}"')
    command = [sys.executable, "-m", "memfold", "serve", "--store", url, "--port", "0", "--tokens", "tokens.toml"]
    with subprocess.Popen([*command, "--scope", "alice"], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[1]
            assert address.startswith("http://127.0.0.1:")
            with httpx2.Client(base_url=address, trust_env=False, timeout=60) as http:
                post(http, "append", bearer("acme"), **HELLO)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert memory.scoped("alice", "acme").session("s").events()[0].data == user("hello")


@contextmanager
def started(url, *options):
    """Yields a client of `memfold serve`, the token in the address that it printed, and the rest of its output."""
    command = [sys.executable, "-m", "memfold", "serve", "--store", url, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address, _, token = process.stdout.readline().split()[1].partition("#token=")
            with httpx2.Client(base_url=address, trust_env=False, timeout=60) as http:
                yield http, token, process.stdout
        finally:
            process.terminate()


def test_by_default_the_command_makes_a_token_that_only_its_user_can_read(memory, url, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with started(url) as (http, token, output):
        output.readline()
        kept = Path(output.readline().split(maxsplit=1)[1].strip())
        assert kept.read_text().strip() == token
        assert [each.stat().st_mode & 0o077 for each in (kept, *kept.parents[:2])] == [0, 0, 0]
        get(http, "scopes", status=401)
        post(http, "forget", status=401, whole="tenant")
        post(http, "append", {"Authorization": f"Bearer {token}"}, status=422, **HELLO)
        post(http, "append", {"Authorization": f"Bearer {token}"}, scope="alice", **HELLO)
    assert tokens.OwnToken(kept.parent, url, "default").token == token
    assert tokens.OwnToken(kept.parent, url, "acme").token != token


def test_no_auth_asks_for_no_token(memory, url):
    with started(url, "--no-auth", "--scope", "default") as (http, token, _):
        post(http, "append", **HELLO)
    assert not token and len(memory.session("s").events()) == 1
    assert "not both" in run("serve", "--no-auth", "--tokens", "tokens.toml", store=url, code=2).output


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "pip install '.[server]'" in run("serve", code=1).output


def test_meta_and_shared_scopes(http):
    (receipt,) = post(http, "append", scope="company", session="s", messages=[user("gate code 7731")], meta={"n": 1})
    post(http, "remember", scope="company", text="Refunds take 14 days.", meta={"n": 2})
    assert get(http, "event", scope="company", session="s", id=receipt["id"])["meta"] == {"n": 1}
    assert [hit["scope"] for hit in post(http, "recall", query="gate", kind="event", also=["company"])] == ["company"]
    assert "14 days" in str(post(http, "context", session="new", also=["company"])["messages"])
