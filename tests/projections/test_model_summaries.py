"""Summaries with a model behind them, through the real client against an endpoint on loopback."""

import json
import os
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from support import assistant, call, conversation, eventually, result, run, text_of, user
from support.model import Raw, claim, completion, faithful, listed, numbered

from memfold import Unavailable
from memfold.engine.tokens import estimate
from memfold.projections.summaries.evidence import lacking

GOAL = "Move the invoices to the new ledger. Never delete an invoice."


@pytest.fixture
def memory(open_memory, model):
    return open_memory(model="m", chunk_tokens=800, model_backoff=0.01, model_timeout=3)


def summarised(memory, name="s", messages=None, at=None):
    session = memory.session(name)
    session.extend(messages or [user(GOAL), assistant("Moved 12 invoices to ledger_2026 without a loss.")], at=at)
    session.end()
    memory.sync()
    return session.summary()


def answering(*claims, **more):
    return {"chunk": list(claims), "session": list(claims), "ended": [], "facts": []} | more


def error(status, code, **headers):
    return Raw(status, {"error": {"code": code, "message": code}}, headers)


def test_every_message_is_in_exactly_one_chunk_and_long_output_goes_as_a_marked_excerpt(memory, model):
    log = conversation(30, output_words=1500)
    summary = summarised(memory, messages=log)
    sent = [(role, text) for request in model.requests for _, role, text in numbered(request)]
    spoken = [(m["role"], m["content"]) for m in log if m["role"] != "tool" and m["content"]]
    assert [each for each in sent if each[0] in ("user", "assistant") and not each[1].startswith("calls ")] == spoken
    outputs = [text for role, text in sent if role == "tool"]
    assert len(outputs) == 30
    assert all("omitted" in text and 200 <= estimate(text) < 300 for text in outputs)
    assert summary.status == "model"
    assert len(model.requests) == len(summary.children)
    assert "Noted:" in text_of(memory.session("s").context(4000))


def test_the_request_is_one_that_strict_providers_accept(memory, model):
    summarised(memory)
    (request,) = model.requests
    assert (request["store"], "temperature" in request, "max_completion_tokens" in request) == (False, False, True)
    schema = json.dumps(request["response_format"]["json_schema"]["schema"])
    assert "$ref" not in schema and "default" not in schema
    assert schema.count('"additionalProperties": false') == schema.count('"properties"')


BAD = {
    "empty": completion(""),
    "no lines": answering(),
    "cut off": completion('{"chunk": [', "length"),
    "refusal": completion(None, refusal="I cannot"),
    "content filter": completion(None, "content_filter"),
    "not JSON": completion("Sorry, an error occurred."),
    "off schema": {"summary": "text"},
    "over its ceiling": answering(*[claim("done", f"{word} " * 99, 1) for word in "abcdefghijklmnop"]),
    "cites what is not there": answering(claim("done", "Moved the invoices", 99)),
    "invented identifier": answering(claim("done", "Moved the invoices to ledger_2027", 2)),
    "invented code": answering(claim("done", "Moved the invoices to PaymentService", 2)),
    "invented number": answering(claim("done", "Moved 13 invoices", 2)),
    "part of a number": answering(claim("done", "Moved 202 invoices", 2)),
    "HTML with a 200": Raw(200, "<html>Gateway</html>", {"Content-Type": "text/html"}),
    "an error with a 200": Raw(200, {"error": {"message": "oops"}}),
    "broken JSON": Raw(200, '{"choices": ['),
    "HTTP 500": error(500, "server_error"),
}


@pytest.mark.parametrize("bad", BAD.values(), ids=BAD)
def test_a_bad_answer_never_replaces_the_summary_and_costs_few_calls(memory, model, url, bad):
    model.answer = bad
    summary = summarised(memory)
    assert (summary.status, len(model.requests) <= 3) == ("degraded", True)
    assert "Moved 12 invoices to ledger_2026" in summary.text
    assert memory.summary("chunk", "s#0").reason
    model.answer = faithful
    assert "1 tried again, 0 still degraded" in run("retry", store=url).stdout
    assert memory.session("s").summary().status == "model"
    calls = len(model.requests)
    run("verify", store=url)
    assert len(model.requests) == calls


def test_one_bad_line_among_good_ones_is_dropped_at_no_extra_call(memory, model):
    good = [claim("goal", "Move the invoices", 1), claim("done", "Moved 12 invoices", 2) | {"uncertain": True}]
    model.answer = answering(*good, claim("facts", "The ledger is ledger_9", 2))
    summary = summarised(memory)
    assert ("ledger_9" in summary.text, "(uncertain) Moved 12" in summary.text, len(model.requests)) == (False, True, 1)


def test_a_rejected_answer_is_asked_for_again_with_the_reason(memory, model):
    model.script = [BAD["invented number"]]
    assert summarised(memory).status == "model"
    assert "Moved 13 invoices" in model.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("instead", [[], [claim("constraints", "Delete an invoice.", 2)]], ids=["dropped", "flipped"])
def test_the_goal_and_a_standing_constraint_survive_an_answer_that_loses_them(memory, model, instead):
    summarised(memory)
    model.answer = lambda request: answering(claim("done", "Carried on", numbered(request)[-1][0]), *instead)
    text = summarised(memory, messages=[assistant("Carrying on with the rest.")]).text
    assert "Constraints:\n- Never delete an invoice.\nDone:" in text
    assert "Move the invoices to the new ledger" in text


@pytest.mark.parametrize(
    ("speaker", "quote", "kept"),
    [(user, "delete duplicates", False), (assistant, "delete duplicates", True), (user, "Please", True)],
)
def test_only_the_user_ends_a_constraint(memory, model, speaker, quote, kept):
    summarised(memory)

    def ends_it(request):
        shown = numbered(request)
        rule = next(number for number, section, _ in shown if section == "constraints")
        return answering(
            claim("done", "Agreed", shown[-1][0]), ended=[{"line": rule, "event": shown[-1][0], "quote": quote}]
        )

    model.answer = ends_it
    assert (
        "Constraints:" in summarised(memory, messages=[speaker("Please delete duplicates after all.")]).text
    ) == kept


def test_the_model_ends_a_rule_and_finishes_a_to_do_of_another_session(memory, model):
    rule = {"kind": "rule", "text": "Reports go out as PDF.", "event": 1, "quote": "reports go out as PDF"}
    model.answer = answering(claim("todos", "Order the boxes", 2), facts=[rule])
    summarised(memory, "a", [user("Here, reports go out as PDF."), assistant("The boxes are yet to be ordered.")])
    assert "Order the boxes" in memory.summary().text

    def ends_them(request):
        ended = [{"line": n, "event": 1, "quote": "a pain on my phone"} for n, _, _ in listed(request, "Known")]
        ended += [{"line": n, "event": 2, "quote": "parcel is here"} for n, _, _ in listed(request, "Open")]
        return answering(claim("done", "The parcel came", 2), ended=ended)

    model.answer = ends_them
    summarised(memory, "b", [user("Those attachments are a pain on my phone."), assistant("Your parcel is here.")])
    assert memory.facts() == []
    assert "boxes" not in memory.summary().text and "PDF" not in memory.summary().text


def test_a_rejected_candidate_is_neither_a_fact_nor_a_line(memory, model):
    def rejects(request):
        rejected = [n for n, _, text in listed(request, "Candidates") if "Never" in text]
        return answering(claim("done", "Moved 12 invoices", 2), rejected=rejected)

    model.answer = rejects
    assert "Never delete" not in summarised(memory).text
    assert memory.facts() == []


def test_the_model_is_not_shown_what_was_stated_later(memory, model):
    memory.session("s").append(user("Look at the invoices in the ledger."))
    memory.remember("Never delete an invoice.", kind="rule", key="invoices")
    memory.session("s").end()
    memory.sync()
    assert listed(model.requests[-1], "Known") == []


def test_the_prompt_has_the_weekday_and_little_of_a_file_and_asks_for_a_first_chunk_once(memory, model):
    source = "\n".join(f"def step_{n}(): pass" for n in range(500))
    asked = user("Read it.<system-reminder>Be brief.</system-reminder>")
    summarised(memory, messages=[asked, call("c", path="steps.py"), result("c", source)], at="2026-03-05T10:00Z")
    summarised(memory, messages=[assistant("It has many steps.")], at="2026-03-05T11:00Z")
    prompt = model.requests[0]["messages"][-1]["content"]
    assert ("Thursday 2026-03-05" in prompt, "Be brief" in prompt, estimate(prompt) < 200) == (True, False, True)
    schemas = [request["response_format"]["json_schema"]["schema"] for request in model.requests]
    assert ["session" in schema["properties"] for schema in schemas] == [False, True]


def test_the_session_summary_is_periodically_made_again_from_its_chunks(memory, model):
    def forgetful(request):
        answer = faithful(request)
        return answer | {"session": answer["chunk"]}

    model.answer = forgetful
    for number in range(6):
        summarised(memory, messages=[assistant(f"Finished the part called part_{number} today.")])
    assert ["part_0" in str(request) for request in model.requests] == [True, True, False, False, False, True]


def test_a_late_chunk_does_not_replace_the_session_summary(memory, model):
    summarised(memory, messages=[assistant("The switch to the new ledger is complete.")], at="2026-01-09T10:00Z")
    model.answer = lambda request: answering(claim("done", "Planning began", numbered(request)[-1][0]))
    text = summarised(memory, messages=[assistant("Planning has only just begun.")], at="2026-01-02T10:00Z").text
    assert "is complete" in text and "Planning began" in text


@pytest.mark.parametrize("code", ["context_length_exceeded", "exceed_context_size_error"])
def test_a_chunk_that_overflows_the_model_is_split(memory, model, code):
    model.answer = lambda request: (
        error(400, code) if sum(r == "tool" for _, r, _ in numbered(request)) > 1 else faithful(request)
    )
    assert summarised(memory, messages=conversation(4)).status == "model"
    assert len(model.requests) == 7


def test_a_lone_surrogate_reaches_the_model_mended(memory, model):
    assert summarised(memory, messages=[user("What does \ud83d mean in this message?")]).status == "model"


def test_a_timeout_is_tried_again(open_memory, model):
    released = threading.Event()
    model.script = [lambda request: released.wait(20) and {}]
    assert summarised(open_memory(model="m", model_timeout=1, model_backoff=0.01)).status == "model"
    released.set()


def test_a_pause_in_mid_job_does_not_pay_again_for_earlier_replies(memory, model):
    model.script = [BAD["invented number"], error(429, "rate_limit"), error(503, "busy")]
    assert summarised(memory).status == "model"
    assert ["was rejected" in str(request) for request in model.requests] == [False, True, True, True]


def test_a_request_that_is_always_throttled_starves_no_other_scope(memory, model):
    model.answer = lambda request: error(429, "rate_limit") if "unlucky" in str(request) else faithful(request)
    memory.scoped("a").session("s").append(user("an unlucky request"))
    memory.scoped("a").session("s").end()
    eventually(lambda: model.requests)
    assert summarised(memory).status == "model"


def test_chunks_that_were_waiting_when_the_model_was_switched_off_can_be_retried(memory, model, start_worker):
    model.answer = error(503, "busy")
    memory.session("s").extend(conversation(30))
    eventually(lambda: model.requests)
    memory.worker.stop()
    model.answer, without = faithful, start_worker(chunk_tokens=800)
    summarised(memory, "other")
    without.stop()
    start_worker(model="m", chunk_tokens=800)
    assert memory.retry() > 1
    memory.sync()
    assert set(memory.stats()["summaries"]) == {"model", "extractive"}


def test_retry_after_is_honoured(memory, model):
    times = []
    model.script = [lambda request: times.append(time.monotonic()) or error(429, "rate_limit", **{"Retry-After": "1"})]
    model.answer = lambda request: times.append(time.monotonic()) or faithful(request)
    assert summarised(memory).status == "model"
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("reply", "why"), [(error(429, "insufficient_quota"), "out of credit"), (error(401, "bad_key"), "401")]
)
def test_work_pauses_without_burning_calls_and_nothing_is_lost(memory, model, url, reply, why):
    model.answer, session = reply, memory.session("s")
    session.extend(conversation(40))
    eventually(lambda: memory.stats()["model_paused"])
    with pytest.raises(Unavailable, match=why):
        memory.sync(timeout=1)
    assert len(model.requests) == 1
    assert "Goal: Please check" in text_of(session.context(1000))
    assert memory.recall("ORD-000039")
    model.answer = faithful
    memory.retry()
    memory.sync()
    assert set(memory.stats()["summaries"]) == {"model", "extractive"}
    run("verify", store=url)


def test_the_daily_budget_is_hard_and_is_the_tenants_own(open_memory, model):
    memory = open_memory(model="m", chunk_tokens=800, quota={"daily_model_tokens": 12_000})
    memory.session("s").extend(conversation(100))
    assert "daily budget" in eventually(lambda: memory.stats()["model_paused"])
    spent = memory.stats()["spent_today"]
    assert spent["calls"] == len(model.requests) > 0
    assert 0 < spent["input_tokens"] + spent["output_tokens"] <= 12_000
    assert summarised(memory.scoped("x", tenant="other")).status == "model"


def test_a_slow_call_holds_up_one_scope_and_concurrency_is_limited(open_memory, model):
    memory, released = open_memory(model="m", model_concurrency=3), threading.Event()
    model.answer = lambda request: ("stuck" not in str(request) or released.wait(30)) and faithful(request)

    def stick(*names):
        for name in names:
            memory.scoped(name).session("s").append(user("this call gets stuck for a while"))
            memory.scoped(name).session("s").end()

    stick("a", "b")
    assert summarised(memory).status == "model"
    stick("c", "d")
    eventually(lambda: len(model.requests) == 4)
    with pytest.raises(Unavailable, match="the model's summaries"):
        memory.scoped("d").sync(timeout=0.5)
    assert len(model.requests) == 4
    released.set()
    assert memory.scoped("d").sync() is None


def test_a_full_period_is_condensed_once_it_has_settled_and_rebuilds_call_no_model(open_memory, model, clock, url):
    memory, day = open_memory(model="m", ceilings={"day": 200}), datetime(2026, 1, 5, tzinfo=UTC)
    for number in range(4):
        summarised(memory, f"s{number}", conversation(3, seed=number), day + timedelta(hours=number))
    assert len(model.requests) == 4
    clock.skip(hours=2)
    memory.worker.tick()
    eventually(lambda: memory.summary("day", day).status == "model")
    assert "Condensed:" in memory.summary("week", day).text
    before = memory.summary()
    run("verify", store=url)
    run("rebuild", store=url)
    memory.sync()
    assert (memory.summary(), len(model.requests)) == (before, 5)


@pytest.mark.parametrize("level", ["project", "week"])
@pytest.mark.parametrize("correction", ["withdraw", "revise"])
def test_an_ending_has_the_project_condensed_again(open_memory, model, clock, url, level, correction):
    def joining(request):
        prompt, shown = request["messages"][-1]["content"], numbered(request)
        if not prompt.startswith("Period"):
            return faithful(request)
        cites = [number for number, _, text in shown if "Fridays" in text or "staging" in text][:4]
        over = "Never deploy on Fridays." in prompt.partition("# No longer true")[2]
        rule = "Always use the staging ledger." if over else "Never deploy on Fridays; always use the staging ledger."
        done = [claim("done", "Worked on the ledger.", shown[-1][0])]
        return {"lines": [claim("constraints", rule, *cites), *done]}

    def later(hours):
        clock.skip(hours=hours)
        memory.worker.tick()
        memory.sync()

    model.answer, memory = joining, open_memory(model="m", ceilings={level: 200})
    summarised(memory, "rules", [user("Never deploy on Fridays. Always use the staging ledger.")])
    for number in range(2):
        summarised(memory, f"s{number}", conversation(3, seed=number))
    later(7)
    eventually(lambda: "Fridays; always" in memory.summary().text)
    calls, (rule,) = len(model.requests), [fact for fact in memory.facts() if "Fridays" in fact.text]
    memory.remember("The office is in Porto.")
    later(2)
    memory.withdraw(rule) if correction == "withdraw" else memory.revise(rule, "Deploy on any day.")
    memory.sync()
    later(1)
    eventually(lambda: model.requests[calls:])
    eventually(lambda: memory.summary().status == "model")
    assert "Always use the staging ledger." in memory.summary().text and "Fridays" not in memory.summary().text
    assert "Fridays; always" in model.requests[-1]["messages"][-1]["content"] or level == "project"
    before = memory.summary()
    run("verify", store=url)
    run("rebuild", store=url)
    later(2)
    assert (memory.summary(), len(model.requests)) == (before, calls + 1)


def test_a_line_that_has_ended_in_the_models_words_is_marked_and_leaves_the_project(memory, model):
    rule = "Fridays: never deploy."
    model.script = [answering(claim("constraints", rule, 1), claim("done", "Agreed on a release plan.", 2))]
    summarised(memory, messages=[user("Never deploy on Fridays."), assistant("Agreed, that is the release plan.")])
    assert rule in memory.summary().text
    memory.withdraw(*memory.facts())
    assert "Agreed on a release plan." in memory.summary().text and "Fridays" not in memory.summary().text
    assert f"{rule} (ended)" in memory.summary("day").text


def test_users_can_replace_the_prompt(open_memory, model):
    summarised(open_memory(model="m", chunk_prompt="Write like a lawyer."))
    assert model.requests[0]["messages"][0]["content"] == "Write like a lawyer."


def test_with_no_model_named_nothing_is_sent(open_memory, model):
    assert summarised(open_memory()).status == "extractive"
    assert model.requests == model.embedded == []


@pytest.mark.skipif("MEMFOLD_TEST_MODEL_URL" not in os.environ, reason="needs a model server: see docs/models.md")
def test_nothing_that_a_real_small_model_invents_reaches_a_summary(open_memory, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", os.environ["MEMFOLD_TEST_MODEL_URL"])
    prompt = "Summarise the numbered events as JSON. Each line cites event numbers."
    ceilings = {"chunk": 100, "session": 100}
    memory = open_memory(model="local", chunk_prompt=prompt, ceilings=ceilings, model_timeout=600)
    for number in range(3):
        session = memory.session(str(number))
        session.extend(
            [
                user(f"Refund order ORD-7{number}41."),
                call("c", order=f"ORD-7{number}41"),
                result("c", "refunded 30 EUR"),
            ]
        )
        session.end()
    memory.sync(timeout=3000)
    print(memory.stats(), [memory.summary("chunk", f"{number}#0").reason for number in range(3)])
    assert memory.stats()["spent_today"]["output_tokens"] > 0
    for line in [line for number in range(3) for line in memory.session(str(number)).summary().lines]:
        events = [memory.event(source) for source in line.sources]
        assert events
        assert not lacking(
            line.text, " ".join(f"{e.at:%Y-%m-%d} {e.data}" for e in memory.session(events[0].session).events())
        )


def test_the_model_is_shown_the_system_messages_that_were_replaced(memory, model):
    first, second, last = ({"role": "system", "content": f"Gate {n} has the code {n}145."} for n in (1, 2, 3))
    summarised(memory, messages=[first, user("Open the gates."), second, user("Go on."), last, user("And the last.")])
    shown = model.requests[0]["messages"][-1]["content"]
    assert shown.index("system: Gate 1") < shown.index("Open the gates") < shown.index("system: Gate 2")
    assert "Gate 3" not in shown
