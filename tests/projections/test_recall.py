from datetime import date

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import assistant, call, conversation, eventually, result, run, user
from support.model import Raw, bag_of_words

from memfold.projections.text import periods

LONG_FACT = "The customer drives a blue automobile to the office"
PADDING = "".join(f"Remark {n} is about the weather, which was mild all day. " for n in range(40))


def first(memory, query, **filters):
    return memory.recall(query, 1, **filters)[0].text


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("데이터베이스는 서울 리전에 있습니다", "데이터베이스가 어디에 있나요"),
        ("我养了一只猫，它叫豆豆", "我的猫叫什么"),
        ("会議は木曜日の午後に変更されました", "会議はいつですか"),
        ("Zoë booked the café in São Paulo", "CAFE sao paulo"),
        ("The bug is in src/billing/tax_rules.py", "tax_rules.py"),
        ("Reservation OI5L9G was cancelled", "oi5l9g"),
        ("The image has digest " + "9f86d081" * 8, "9f86d081" * 8),
        ("It fails in getUserProfile", "user profile"),
        ("Will is our accountant", "Who is Will?"),
        ("She went running yesterday", "did she go for a run"),
    ],
)
def test_recall_works_across_scripts_accents_and_identifiers(memory, text, query):
    noise = [
        "src/billing/rules.py has tax rules",
        "서울은 날씨가 좋다",
        "今天天气很好",
        "明日は雨です",
        "a reservation",
    ]
    for number, each in enumerate([*noise, text, *noise]):
        memory.session(str(number)).append(user(each))
    assert first(memory, query) == text


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text(st.characters())
    | st.sampled_from(['"', "a OR (b", "*", "31 February 2026", "999 years ago", "x " * 50_000])
)
def test_any_string_is_a_valid_query(memory, query):
    memory.remember("one fact")
    assert len(memory.recall(query)) <= 1


def test_hits_can_be_filtered_and_name_their_events(memory):
    memory.session("a").append(user("The kiln cracked during the firing"), id="1", at="2026-01-05T10:00Z")
    memory.session("b").append(user("The kiln was repaired"), id="2", at="2026-03-05T10:00Z")
    memory.session("a").end()
    memory.remember("The kiln needs a day to cool", kind="rule")
    assert {hit.kind for hit in memory.recall("kiln")} == {"event", "summary", "rule"}
    assert [hit.kind for hit in memory.recall("kiln", kind="summary")] == ["summary"]
    assert [(s.session, s.id) for hit in memory.recall("kiln", session="b") for s in hit.sources] == [("b", "2")]
    assert first(memory, "kiln", kind="event", until="2026-01-05") == "The kiln cracked during the firing"
    assert first(memory, "kiln", kind="event", since=date(2026, 2, 1)) == "The kiln was repaired"
    assert first(memory, "What happened to the kiln in January 2026?", kind="event").endswith("firing")
    assert first(memory, "What did we do on 5 March 2026?", kind="event").endswith("repaired")


@pytest.mark.parametrize(
    ("question", "span"),
    [
        ("on May 3rd, 2023", "2023-05-03 2023-05-03"),
        ("in december", "2025-12-01 2025-12-31"),
        ("2026년 2월에", "2026-02-01 2026-02-28"),
        ("5月4日", "2025-05-04 2025-05-04"),
        ("yesterday", "2026-03-10 2026-03-10"),
        ("two weeks ago", "2026-02-23 2026-03-01"),
        ("last Friday", "2026-03-06 2026-03-06"),
        ("may I ask about port 2026?", ""),
    ],
)
def test_dates_in_a_question_are_understood(question, span):
    assert " ".join(map(str, periods.find(question, date(2026, 3, 11)) or ())) == span


def test_the_current_value_is_preferred_to_a_superseded_one(memory):
    memory.session("a").append(user("My address is 1 Old Mill Lane, by the address board."), at="2026-01-05")
    memory.session("b").append(user("My address is 9 Harbour Street."), at="2026-02-05")
    assert "Harbour" in first(memory, "what is my address?")
    assert "Harbour" in first(memory, "what is my address?", kind="event")
    assert "Harbour" in first(memory, "Old Mill Lane", kind="fact")
    assert "Old Mill" in first(memory, "address", kind="fact", until="2026-01-31")


def test_an_answer_is_found_next_to_the_question_also_when_sessions_interleave(memory):
    memory.session("a").append(user("Which instrument do you play?"))
    memory.session("b").extend([user(f"unrelated {n}") for n in range(9)])
    memory.session("a").append(assistant("The cello, since school."))
    assert [hit.text for hit in memory.recall("instrument")][1:] == ["The cello, since school."]


def test_tool_output_leaves_the_index_before_messages_do(open_memory, clock, url):
    memory = open_memory(lifetimes={"message": 90})
    session = memory.session("s")
    session.extend(
        [user("about walruses"), call("c"), result("c", "about narwhals"), *conversation(200, output_words=3)]
    )
    assert first(memory, "narwhals") == "about narwhals"
    for days, found in ((8, ["about walruses"]), (90, [])):
        clock.skip(days)
        assert [hit.text for hit in memory.recall("walruses narwhals", kind="event") if "about" in hit.text] == found
        memory.worker.tick()
    with memory.worker.shard.main.reading(0) as fold:
        assert fold.db.value("SELECT count(*) FROM postings") == 0
    run("verify", store=url)


@pytest.fixture
def embedding(open_memory, model):
    model.embed = lambda text: bag_of_words(text.replace("automobile", "car"))
    return lambda **settings: open_memory(**{"embedding_model": "e", "model_backoff": 0.01, **settings})


def test_only_facts_that_pass_the_gate_and_summaries_are_embedded_and_only_once(embedding, model):
    memory = embedding()
    for text in (LONG_FACT, LONG_FACT + ".", "Too short", "Write to the customer at someone@example.org every week"):
        memory.remember(text)
    memory.remember("A long enough statement that is of very little importance", importance=0.2)
    memory.session("s").extend([user("Please look up the parcel for me"), call("c"), result("c", "tool " * 99)])
    memory.session("s").end()
    memory.sync()
    assert sorted(model.embedded) == ["Please look up the parcel for me", LONG_FACT]
    assert first(memory, "car") == LONG_FACT


def test_messages_are_embedded_by_a_setting_and_tool_output_never(embedding, model):
    memory = embedding(embed_messages=True)
    memory.session("s").extend([user("my automobile"), call("c"), result("c", "secret output")])
    memory.sync()
    assert model.embedded == ["my automobile"]
    assert first(memory, "car") == "my automobile"


def test_changing_the_embedding_model_builds_a_new_index_and_keeps_the_old(embedding, model):
    for name, calls in (("e", 1), ("f", 2), ("e", 2)):
        memory = embedding(embedding_model=name)
        memory.remember(LONG_FACT)
        memory.sync()
        assert first(memory, "car") == LONG_FACT
        assert model.embedded.count(LONG_FACT) == calls
        memory.worker.stop()


@pytest.mark.parametrize(
    "reply",
    [Raw(503, {}), Raw(200, {"data": []}), Raw(200, {"data": [{"index": 4, "embedding": [1.0]}]}), Raw(200, "<html>")],
    ids=["down", "wrong count", "wrong order", "HTML"],
)
def test_text_search_answers_while_the_embedder_fails_and_vectors_follow_later(embedding, model, reply):
    memory, model.embeddings_reply = embedding(), lambda request: reply
    memory.remember(LONG_FACT)
    memory.sync()
    assert first(memory, "blue") == LONG_FACT
    model.embeddings_reply = None
    eventually(lambda: memory.recall("car"))


def test_text_that_is_too_long_for_the_embedder_is_cut_and_holds_up_no_other(embedding, model):
    memory = embedding()
    model.embeddings_reply = lambda request: Raw(500, {}) if max(map(len, request["input"])) > 500 else None
    memory.remember("A very long fact. " * 100)
    memory.remember(LONG_FACT)
    memory.sync()
    assert first(memory, "car") == LONG_FACT
    assert any(text.startswith("A very long") for text in model.embedded)


def test_an_expired_fact_takes_its_vector_with_it(embedding, clock):
    memory = embedding()
    memory.remember(LONG_FACT)
    memory.sync()
    archive = memory.worker.shard.archive
    (scope,) = archive.scopes()
    assert archive.count("embeddings", scope.id) == 1
    clock.skip(200)
    memory.worker.tick()
    eventually(lambda: archive.count("embeddings", scope.id) == 0)


def test_passages_are_embedded_with_the_prefixes_that_the_model_needs(embedding, model):
    memory = embedding(embedding_model="intfloat/e5-small-v2", embed_messages=True)
    memory.session("s").extend([assistant(PADDING), user(f"{PADDING}I drive an automobile.")])
    memory.sync()
    assert all(text.startswith("passage: ") and len(text) < 400 for text in model.embedded)
    assert first(memory, "car").endswith("I drive an automobile.")
    assert model.embedded[-1] == "query: car"
