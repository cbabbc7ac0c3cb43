"""Each provider's habits, through the real client against a stand-in on loopback."""

import pytest
from support import assistant, conversation, eventually, run, user
from support import endpoints as stand_ins
from support.endpoints import prompt_tokens, refusal, reply
from support.model import Raw, numbered

from memfold import InvalidInput, Memory
from memfold.engine.model.endpoint import Endpoint
from memfold.engine.model.request import Failed

SHORT = [user("Move the invoices to the new ledger."), assistant("Moved 12 invoices to ledger_2026 without a loss.")]
LONG = conversation(30, output_words=200)

# The stand-in, the calls that it takes to learn its habits, and what the doctor says of them.
ENDPOINTS = {
    "OpenAI": (stand_ins.plain, 0, "model m answers"),
    "OpenAI, reasoning": (stand_ins.openai_reasoning, 2, "32,000 tokens for reasoning"),
    "Azure": (stand_ins.azure, 3, "`max_tokens`, with replies of at most 4,096"),
    "Anthropic": (stand_ins.anthropic, 1, "schema in the prompt"),
    "Gemini": (stand_ins.gemini, 3, "without `store`, without the schema's bounds"),
    "DeepSeek": (stand_ins.deepseek, 3, "schema in the prompt, with `max_tokens`"),
    "OpenRouter": (stand_ins.openrouter, 1, "schema in the prompt"),
    "vLLM": (stand_ins.vllm, 1, "window of 6,000"),
    "Ollama": (stand_ins.ollama, 0, "model m answers"),
    "llama.cpp": (stand_ins.llama_cpp, 0, "8,000 tokens for reasoning"),
}


@pytest.fixture
def memory(open_memory, model):
    return open_memory(model="m", model_backoff=0.01, chunk_tokens=20_000)


def status(memory, name, messages=SHORT):
    scope = memory.scoped(name)
    session = scope.session("s")
    session.extend(messages)
    session.end()
    scope.sync()
    return session.summary().status


@pytest.mark.parametrize(("stand_in", "lessons", "habits"), ENDPOINTS.values(), ids=ENDPOINTS)
def test_an_endpoint_summarises_and_its_habits_are_paid_for_once(memory, model, url, stand_in, lessons, habits):
    model.answer = stand_in
    assert (status(memory, "first"), len(model.requests)) == ("model", lessons + 1)
    assert (status(memory, "second"), len(model.requests)) == ("model", lessons + 2)
    assert memory.stats()["spent_today"]["calls"] == lessons + 2
    assert habits in run("doctor", store=url).stdout


@pytest.mark.parametrize("stand_in", [stand_ins.ollama, stand_ins.llama_cpp, stand_ins.vllm])
def test_a_chunk_too_long_for_the_window_is_split_and_that_length_is_not_sent_again(memory, model, stand_in):
    window = 4096
    model.answer = lambda request: stand_in(request, window)
    assert status(memory, "first", LONG) == "model"
    assert prompt_tokens(model.requests[0]) > window
    model.requests.clear()
    assert status(memory, "second", LONG) == "model"
    assert max(map(prompt_tokens, model.requests)) <= window
    read = [text for request in model.requests for _, role, text in numbered(request) if role == "user"]
    assert read == [message["content"] for message in LONG if message["role"] == "user"]


def test_a_prompt_cut_by_only_a_fifth_is_noticed_when_it_fills_a_usual_window(memory, model):
    def cuts(request):
        return reply(request, stand_ins.answer(request, held=True), prompt_tokens=min(prompt_tokens(request), 2048))

    model.answer = cuts
    assert status(memory, "s", LONG[:32]) == "model"
    assert 2048 / 0.9 < prompt_tokens(model.requests[0]) < 2048 / 0.5
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    "counted", [lambda n: 0, lambda n: 10, lambda n: n * 6 // 10], ids=["none", "fixed", "thrifty"]
)
def test_a_low_count_alone_is_not_taken_for_a_cut(memory, model, counted):
    model.answer = lambda r: reply(r, stand_ins.answer(r, held=True), prompt_tokens=counted(prompt_tokens(r)))
    assert (status(memory, "s", LONG), len(model.requests)) == ("model", 1)


def test_a_reply_that_the_window_cut_off_splits_the_chunk(memory, model):
    def full(request):
        return reply(request, '{"chunk": [', "length", 40)

    model.script = [full, full]
    assert status(memory, "s", LONG) == "model"
    assert prompt_tokens(model.requests[2]) < prompt_tokens(model.requests[0]) * 0.7


def test_retry_forgets_a_window_that_has_been_made_larger(memory, model, url):
    model.answer = stand_ins.llama_cpp
    assert status(memory, "default", LONG) == "model"
    model.answer = stand_ins.plain
    run("retry", store=url)
    model.requests.clear()
    assert (status(memory, "second", LONG), len(model.requests)) == ("model", 1)


def test_an_endpoint_that_ignored_the_limit_gets_it_by_its_older_name(memory, model):
    model.script = [lambda request: reply(request, stand_ins.answer(request, held=True), written=10_000)]
    assert status(memory, "first") == status(memory, "second") == "model"
    assert ["max_tokens" in request for request in model.requests] == [False, True]


def test_an_endpoint_with_no_json_mode_gets_no_response_format(memory, model):
    model.script = [refusal("response_format is not supported", 422)] * 2
    model.answer = stand_ins.plain
    assert status(memory, "s") == "model"
    assert list(map(stand_ins.format_of, model.requests)) == ["json_schema", "json_object", None]


@pytest.mark.parametrize("said", ["store, schema", "unsupported max_tokens", "invalid argument", "no reason"])
def test_an_endpoint_that_refuses_every_form_is_given_up_on(memory, model, said):
    model.answer = refusal(said)
    assert status(memory, "s") == "degraded"
    assert len(model.requests) <= 6


def test_a_providers_error_behind_a_200_is_sorted_like_its_status(memory, model):
    model.script = [Raw(200, {"error": {"code": 429, "message": "Rate limited"}})] * 4
    assert status(memory, "s") == "model"


def test_room_for_reasoning_is_reserved_from_the_budget(open_memory, model):
    memory = open_memory(model="m", quota={"daily_model_tokens": 30_000})
    model.answer = stand_ins.openai_reasoning
    memory.session("s").extend(SHORT)
    memory.session("s").end()
    assert "daily budget" in eventually(lambda: memory.stats()["model_paused"])
    assert 0 < memory.stats()["spent_today"]["model_tokens"] <= 30_000


def test_extra_fields_are_added_and_replace_or_remove_the_usual_ones(open_memory, model):
    extra = {"chat_template_kwargs": {"enable_thinking": False}, "store": None, "max_tokens": 3000}
    assert status(open_memory(model="m", model_extra=extra), "s") == "model"
    (request,) = model.requests
    assert request.keys() == {"model", "messages", "response_format", "chat_template_kwargs", "max_tokens"}
    assert (request["chat_template_kwargs"], request["max_tokens"]) == ({"enable_thinking": False}, 3000)


@pytest.mark.parametrize("extra", ['{"stream": true}', '{"max_tokens": "many"}', "[1]", "effort=low"])
def test_bad_extra_fields_are_named(url, monkeypatch, extra):
    monkeypatch.setenv("MEMFOLD_MODEL_EXTRA", extra)
    with pytest.raises(InvalidInput, match=r"(?i)model_extra"):
        Memory(url)


def embedded(model, indexes, values):
    data = [{"embedding": [v]} | ({} if i is None else {"index": i}) for i, v in zip(indexes, values, strict=True)]
    model.embeddings_reply = lambda request: Raw(200, {"data": data})
    return Endpoint(5).embed("e", ["a", "b", "c"])


@pytest.mark.parametrize(
    ("indexes", "values"), [([None, 1, 2], [0, 1, 2]), ([None] * 3, [0, 1, 2]), ([2, None, 1], [2, 0, 1])]
)
def test_embeddings_with_no_index_reach_their_own_texts(model, indexes, values):
    assert embedded(model, indexes, values) == [[0], [1], [2]]


def test_embeddings_whose_order_cannot_be_told_are_refused(model):
    with pytest.raises(Failed, match="do not match"):
        embedded(model, [None, None, 2], [0, 1, 2])
