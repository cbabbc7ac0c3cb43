"""What the agent tried, and what it is told of that. The calls and their results are model-written."""

import json
from itertools import count

import pytest
from click.testing import CliRunner
from support import assistant, call, result, text_of, user
from support.erasure import verify
from support.serving import serving
from support.simulation import World

from memfold import InvalidInput, Memory
from memfold.cli import main
from memfold.engine import times
from memfold.engine.events import MESSAGE
from memfold.engine.formats.messages import Result
from memfold.integrations.tools import MemoryTools
from memfold.projections.attempts import pitfalls
from memfold.projections.reading import calls, outcome

IDS = count()
PAGE = {"url": "https://alder.example/pricing"}
NO_MAKE = "Exit code 2\nmake: *** No rule to make target 'test'.  Stop."


def tried(session, tool, arguments, text):
    id = f"c{next(IDS)}"
    return session.extend([call(id, tool, **arguments), result(id, text)])


def ran(session, command, text="ok"):
    return tried(session, "shell", {"command": command}, text)


def stumble(memory, name):
    session = memory.session(name)
    ran(session, "cd /app && make test 2>&1 | tail -5", NO_MAKE)
    ran(session, "ls")
    return ran(session, "just test")


@pytest.mark.parametrize(
    ("arguments", "text", "kind"),
    [
        (PAGE, '{"status": 404}', "lasting"),
        (PAGE, "{'status_code': 403, 'body': ''}", "lasting"),
        (PAGE, '{"ok": false, "error": {"message": "no such channel"}}', "lasting"),
        (PAGE, '{"data": null, "errors": [{"message": "bad field"}]}', "lasting"),
        (PAGE, "<html><head><title>404 Not Found</title></head></html>", "lasting"),
        (PAGE, "429 Too Many Requests", "passing"),
        (PAGE, "HTTP/1.1 503 Service Unavailable\nRetry-After: 5", "passing"),
        (PAGE, '{"status": 200, "error": null, "body": "404 Not Found"}', "worked"),
        (PAGE, '{"id": "job-7", "status": "failed", "error": "out of memory"}', "worked"),
        (PAGE, '{"order_id": "W1", "status": "failed"}', "worked"),
        (PAGE, '{"sent": 0, "success": 0}', "worked"),
        (PAGE, '{"response": {"statusCode": 502}}', "passing"),
        (PAGE, "Error handling in Python. A guide.", "worked"),
        (PAGE, "404 Not Found is the status that a server gives for a missing page.", "worked"),
        (PAGE, "429 Too Many Requests\n" + "This status means that a client should slow down. " * 20, "worked"),
        (PAGE, "500 companies use Alder.", "worked"),
        (PAGE, "The user doesn't want to proceed with this tool use.", "untried"),
        ({"path": "app.log"}, "ERROR: disk full\n" * 9, "worked"),
        ({"path": "app.log"}, "Error: no such file", "stumble"),
        ({"command": "cat app.log"}, "ERROR: disk full\n" * 9, "worked"),
        ({"command": "cat saved.html"}, "404: Not Found", "worked"),
        ({"command": "cat reply.json"}, '{"error": "no key"}', "worked"),
        ({"path": "/v1/prices"}, '{"status": 404}', "lasting"),
        ({"command": "grep -r quince ."}, "Exit code 1", "worked"),
        ({"command": "pytest | tail -3"}, "...\n=== 2 failed, 9 passed in 1s ===", "check"),
        ({"command": "pytest | tail -3"}, "9 passed, 0 failed", "worked"),
        ({"command": "pytest | tail -3"}, "bash: pytest: command not found", "lasting"),
        ({"command": ["bash", "-lc", "./go"]}, '{"output": "no", "metadata": {"exit_code": 3}}', "other"),
    ],
)
def test_an_outcome_is_told_from_the_result(arguments, text, kind):
    assert outcome.of(Result("1", text), calls.action("tool", arguments)).kind == kind


def test_like_calls_are_counted_together_in_every_form(memory):
    tried(memory.session("chat"), "fetch", PAGE, '{"status": 404}')
    memory.session("responses").extend(
        [
            {"type": "function_call", "call_id": "1", "name": "fetch", "arguments": json.dumps(PAGE)},
            {"type": "function_call_output", "call_id": "1", "output": "404 Not Found"},
            {"type": "shell_call", "call_id": "2", "action": {"commands": ["./deploy"]}},
            {
                "type": "shell_call_output",
                "call_id": "2",
                "output": [{"stdout": "", "stderr": "no key", "outcome": {"type": "exit", "exit_code": 1}}],
            },
        ]
    )
    session = memory.session("anthropic")
    for id, text in (("1", "Gone"), ("2", "The user doesn't want to proceed with this tool use.")):
        session.append(assistant([{"type": "tool_use", "id": id, "name": "fetch", "input": PAGE}]))
        session.append(user([{"type": "tool_result", "tool_use_id": id, "content": text, "is_error": True}]))
    tried(session, "fetch", {"url": "https://birch.example/pricing"}, "Birch: $9")
    (found,) = memory.attempts("fetch", PAGE)
    assert (found.arguments, found.failed, found.error, found.count) == (PAGE, True, "Gone", 3)
    assert found.worked_instead is None and {each.session for each in found.sources} == {
        "chat",
        "responses",
        "anthropic",
    }
    assert [each.error for each in memory.attempts(failed=True)] == ["Gone", "no key"]
    assert memory.attempts(failed=False) == memory.attempts(arguments="BIRCH") == memory.attempts(limit=1)
    assert "3 times" in memory.warning("fetch", json.dumps(PAGE))
    assert memory.warning("fetch", {"url": "https://alder.example/about"}) is None
    tried(session, "fetch", PAGE, "Alder: $49")
    assert memory.warning("fetch", PAGE) is None and not memory.attempts("fetch", failed=True)


def test_a_recurring_mistake_and_its_remedy_are_in_the_briefing_until_the_call_works(memory, url):
    for name in "abc":
        stumble(memory, name)
    text = memory.briefing().text
    assert "keep working)\n- `just test`\n## What keeps failing\n- `make test` failed: make: *** No rule" in text
    assert "What worked instead: `just test`" in memory.warning("shell", {"command": "ls && make test"})
    assert memory.attempts(arguments="make")[0].worked_instead == "just test"
    stumble(memory, "d")
    assert memory.briefing().text == text
    ran(memory.session("e"), "make test")
    assert "failed" not in memory.briefing().text
    verify(url)


def test_a_check_that_fails_on_the_code_is_no_pitfall_and_ends_with_the_passing_run(memory):
    session = memory.session("a", task="t")
    session.append(user("Tidy up the parser module."))
    ran(session, "mise run lint && go test ./parser -run Empty", "Exit code 1\nerror: unused variable")
    assert "unused" in session.summary().text and "unused" not in memory.briefing(task="t").text
    assert memory.warning("shell", {"command": "mise run lint && go test ./parser -run Empty"}) is None
    session.end()
    ran(session, "mise run lint 2>&1")
    assert memory.attempts(failed=True)
    ran(session, "go test ./...")
    session.extend([assistant("Some more words. " * 30), user("Go on.")] * 20)
    assert not memory.attempts(failed=True)
    assert "unused" not in session.summary().text + memory.summary("day").text + text_of(session.context(1500))


def test_a_wrong_spelling_stays_wrong_when_another_passes(memory):
    session = memory.session("a")
    ran(session, "pytest --fast", "Exit code 4\npytest: error: unrecognized argument: --fast")
    ran(session, "pytest")
    assert "What worked instead: `pytest`" in memory.warning("shell", {"command": "pytest --fast"})


def test_a_long_remedy_is_shown_by_what_it_changed(memory):
    session, booking = memory.session("a"), {"user": "mia_1", "note": "A window seat, please. " * 9}
    tried(session, "book", booking | {"card": "gift_1"}, "Error: balance is too low")
    tried(session, "book", booking | {"card": "visa_2"}, "Booked")
    assert memory.attempts(failed=True)[0].worked_instead == "book(…, card=visa_2)"


def test_attempts_outlast_retention_and_end_with_their_lifetime(tmp_path):
    world = World(tmp_path, 0)
    world.risk = 0
    for item in (user("Run the tests."), call("1", "shell", command="make test"), result("1", NO_MAKE)):
        world.add("a", MESSAGE, item)

    def known_after(days):
        world.now += days * times.DAY
        world.fire()
        world.retain()
        world.check()
        with world.reading() as fold:
            return pitfalls.warning(fold, calls.action("shell", {"command": "make test"}))

    assert "No rule" in known_after(10) and world.archive.scope(world.archived()).dropped == 3
    assert known_after(85) is None and not world.shard.main.db.value("SELECT count(*) FROM attempts")
    world.shard.close()


def test_a_tasks_dead_ends_are_handed_over_however_many(memory):
    first = memory.session("first", task="prices")
    first.append(user("Write a report on the vendors' prices."))
    for number in range(30):
        session = memory.session("helper", parent="first") if number % 2 else first
        tried(session, "fetch", {"url": f"https://vendor{number}.example/pricing"}, "403 Forbidden")
    tried(first, "fetch", {"url": "https://vendor0.example/pricing"}, "Team: $9")
    tried(first, "fetch", PAGE, "404 Not Found")
    tried(first, "fetch", {"url": "https://alder.example/plans"}, "Team: $49")
    ran(first, "python sum.py", "sh: python: command not found")
    ran(first, "python3 sum.py")
    text = memory.briefing(4000, task="prices").text
    assert [number for number in range(30) if f"vendor{number}.example" not in text] == [0]
    assert "What worked instead: fetch(https://alder.example/plans)" in text and "sum.py" not in text
    assert "vendor" not in memory.briefing(task="other").text


def test_a_repeated_failure_brings_advice_and_the_context_only_grows(memory, url):
    stumble(memory, "before")
    session = memory.session("now")
    session.append(user("Hello"))
    contexts = [session.context(4000, recall=True).messages]
    for command, text in (("make test", NO_MAKE), ("just test", "ok"), ("make test", "Exit code 1\nerror: other")):
        ran(session, command, text)
        contexts.append(session.context(4000, recall=True).messages)
        assert contexts[-1][: len(contexts[-2])] == contexts[-2]
    told = [json.dumps(each).count("What worked instead: `just test`") for each in contexts]
    assert told == [told[0], *[told[0] + 1] * 3]
    with Memory(url, timeout=20) as other:
        assert other.session("now").context(4000, recall=True).messages == contexts[-1]
    memory.forget("before")
    assert "What worked instead" not in text_of(session.context(4000, recall=True))


def test_attempts_are_masked_cut_and_erased(memory, url):
    secret = {"command": "./push --token ghp_" + "a1B2" * 9, "notes": "x" * 5000}
    tried(memory.session("a"), "shell", secret, "sh: ./push: command not found")
    told = f"{memory.attempts()} {memory.warning('shell', secret)}"
    assert "This call has failed" in told and "a1B2" not in told and len(told) < 1500
    remedy = stumble(memory, "b")
    memory.forget("b", remedy[0].id)
    assert memory.attempts(arguments="make")[0].worked_instead is None
    memory.forget("a")
    assert not memory.attempts(arguments="push")
    verify(url)


def test_http_the_command_and_the_tool_follow(memory, url):
    stumble(memory, "a")
    assert "What worked instead: just test" in MemoryTools(memory).call("attempts", {"arguments": "make"})
    printed = CliRunner().invoke(main, ["attempts", "--failed", "--store", url]).output
    assert "What worked instead: just test" in printed and "worked  " not in printed
    with serving(url) as http:
        asked = {"scope": memory.scope, "tool": "shell", "arguments": {"command": "make test"}}
        assert http.post("/v1/attempts", json=asked).json()[0]["worked_instead"] == "just test"
        assert "just test" in http.post("/v1/warning", json=asked).json()


@pytest.mark.parametrize("given", [{"tool": 3}, {"arguments": object()}, {"failed": "yes"}, {"limit": 0}])
def test_bad_arguments_are_refused(memory, given):
    with pytest.raises(InvalidInput):
        memory.attempts(**given)


def test_a_check_that_one_session_repeats_or_that_always_varies_yields_to_a_fixed_one(memory):
    for _ in range(3):
        ran(memory.session("a"), "pytest tests/a.py")
    ran(memory.session("b"), "pytest tests/b.py")
    assert "- `pytest …`" in memory.briefing().text
    for name in "ab":
        ran(memory.session(name), "just test")
    assert "- `just test`" in (text := memory.briefing().text) and "pytest" not in text
