"""What may be appended, and that it comes back as it was given."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import assistant, call, result, run, user

from memfold import AsyncMemory, InvalidInput, MemfoldError, Memory, NotFound, Unavailable

ODD = [
    user("a lone \ud83d surrogate and a \0 NUL"),
    {"role": "assistant", "content": None},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 40_000}}]},
    call("same"),
    result("same", "x " * 2_500_000),
    call("same", number=2**80),
    {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{broken"},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {"big": 2**70}}]},
]

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["type", "text", "id", "name", "function", "input", "todos", "status"]), inner
        )
    ),
    max_leaves=8,
)
odd_messages = st.fixed_dictionaries(
    {},
    optional={
        "role": st.sampled_from(["user", "assistant", "tool", "system", "other"]),
        "type": st.sampled_from(["function_call", "function_call_output", "reasoning", "message"]),
        **dict.fromkeys(
            ["content", "tool_calls", "call_id", "tool_call_id", "name", "arguments", "output"], json_values
        ),
    },
).filter(lambda message: "role" in message or "type" in message)


def test_odd_but_real_messages_come_back_exactly_and_break_no_view(memory, url):
    session = memory.session("s")
    for message in ODD:
        session.append(message)
        assert session.context(2000).tokens <= 2000
    assert [event.data for event in session.events()] == ODD
    str(session.context(100_000).messages).encode()
    assert "\\ud83d" not in str(session.context(100_000).messages)
    assert memory.stats()["dead_letters"] == 0
    run("verify", store=url)


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    st.lists(odd_messages, min_size=1, max_size=8), st.sampled_from(["goal", "todo", "plan", "artifact"]), json_values
)
def test_no_shape_of_json_breaks_a_view_or_a_context(memory, messages, kind, data):
    session = memory.session(os.urandom(6).hex())
    session.record(kind, data)
    taken = []
    for message in messages:
        with suppress(InvalidInput):  # Its words are where no view would read them.
            session.append(message)
            taken.append(message)
    session.append(user("and then " * 60))
    assert session.context(300).tokens <= 300
    assert [event.data for event in session.events()][:-1] == [data, *taken]
    assert memory.stats()["dead_letters"] == 0


def nested(depth):
    return [nested(depth - 1)] if depth else "x"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (user("x" * 17 * 2**20), "event_bytes"),
        (user(nested(70)), "nested too deeply"),
        (user([0] * 250_000), "event_values"),
        (user([[[0] * 1000] * 1000] * 1000), "event_values"),
        (user({1, 2}), "set"),
        (user(b"bytes"), "bytes"),
        (user(float("nan")), "nan"),
        (user({1: "key"}), "keys must be strings"),
        ({"content": "no role"}, "role"),
        ("text", "role"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_event_is_refused_with_its_cause_and_nothing_is_half_written(memory, bad, cause):
    session = memory.session("s")
    with pytest.raises(InvalidInput, match=cause):
        session.extend([user("fine"), bad])
    assert session.events() == []


def test_a_long_listing_is_within_event_values(memory):
    listing = [{"id": n, "name": f"row {n}", "open": True} for n in range(20_000)]
    memory.session("s").record("listing", listing)
    assert memory.session("s").events()[0].data == listing


def test_event_values_counts_every_depth_and_binds_only_the_client_that_has_it(memory, url):
    with Memory(url, event_values=5) as strict:
        session = strict.session("s")
        session.record("fits", {"a": [1, "[2, 3, 4]"], "b": {"c": None}})
        with pytest.raises(InvalidInput, match=r"more than 5 values.*event_values"):
            session.record("over", {"a": [1, 2], "b": {"c": None, "d": ""}})
        memory.session("s").record("stored", list(range(100)))
        assert [event.kind for event in session.events()] == ["fits", "stored"]


@pytest.mark.parametrize("name", ["", " ", "a\nb", "x" * 300, None, 7, "\ud800"], ids=ascii)
def test_a_bad_name_is_refused(memory, name):
    for use in (memory.session, memory.scoped):
        with pytest.raises(InvalidInput):
            use(name)


def test_names_that_look_like_keys_or_paths_stay_apart(memory, tmp_path):
    places = [("a:b", "c"), ("a", "b:c"), ("{1}", "../x"), ("..", "/etc"), ("a/b", "c"), ("a", "b/c")]
    for number, (scope, session) in enumerate(places):
        memory.scoped(scope).session(session).append(user(f"number {number}"), id="1")
    for number, (scope, session) in enumerate(places):
        assert memory.scoped(scope).session(session).context(100).messages[-1] == user(f"number {number}")
    memory.sync()
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_times_keep_their_instant_and_one_with_no_zone_is_utc(memory):
    session, noon = memory.session("s"), datetime(2026, 1, 5, 12, 0, 0, 123456, UTC)
    for at in (noon.replace(tzinfo=None), noon.astimezone(timezone(timedelta(hours=9))), "2026-01-05t12:00:00.123456z"):
        session.append(user("hi"), at=at)
    assert [event.at for event in session.events()] == [noon] * 3
    with pytest.raises(InvalidInput, match="ISO"):
        session.append(user("hi"), at="05/01/2026")


def test_events_can_be_read_in_pages_and_one_by_one(memory):
    session = memory.session("s")
    session.extend([user(str(n)) for n in range(10)], ids=map(str, range(10)))
    session.end()
    assert [event.id for event in session.events(last=3)] == ["7", "8", "9"]
    assert [event.id for event in session.events(start=2, limit=2)] == ["2", "3"]
    assert session.event("4").data == user("4")
    with pytest.raises(NotFound):
        session.event("nope")


def test_threads_share_a_memory_and_each_keeps_its_order(memory):
    def work(thread):
        for number in range(40):
            memory.session("shared").append(user(f"{thread} {number}"))
            assert memory.session("shared").context(300).tokens <= 300

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    said = [event.data["content"].split() for event in memory.session("shared").events()]
    for thread in range(6):
        assert [int(number) for who, number in said if who == str(thread)] == list(range(40))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_uses_its_parents_memory(memory):
    session = memory.session("s")
    session.append(user("before"))
    if not (child := os.fork()):
        try:
            session.extend([user(f"child {n}") for n in range(5)])
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    session.append(user("after"))
    assert len(session.events()) == 7


def test_async_memory_does_what_memory_does(memory, url):
    async def use():
        async with AsyncMemory(url) as other:
            session = other.session("s")
            await asyncio.gather(*(session.append(user(f"about topic{n}")) for n in range(20)))
            await session.append(assistant("done"))
            await other.sync()
            return await session.context(4000), await other.recall("topic7", 1)

    context, (hit,) = asyncio.run(use())
    assert context.messages == memory.session("s").context(4000).messages
    assert hit.text == "about topic7"


def test_a_closed_memory_says_so(url):
    with Memory(url) as memory:
        pass
    with pytest.raises(Unavailable, match="closed"):
        memory.session("s").append(user("late"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"stream_event": 5}, "did you mean 'stream_events'"),
        ({"stream_ttl": -1}, "stream_ttl"),
        ({"timezone": "Mars/Olympus"}, "time zone"),
        ({"redact_patterns": ["("]}, "redact_patterns"),
        ({"store": "http://localhost"}, "neither a folder"),
        ({"store": "redis://127.0.0.1:1", "model": "m"}, "setting of the worker"),
    ],
)
def test_a_bad_setting_is_named(arguments, cause):
    with pytest.raises(MemfoldError, match=cause):
        Memory(**arguments)


def test_arguments_come_before_variables_and_those_before_the_file(url, tmp_path, monkeypatch):
    (tmp_path / "memfold.toml").write_bytes(b'\xef\xbb\xbftenant = "file"\r\nscope = "file"\r\n')
    monkeypatch.setenv("MEMFOLD_STORE", url)
    monkeypatch.setenv("MEMFOLD_SCOPE", "variable")
    with Memory() as plain, Memory(scope="argument") as given_:
        assert (plain.tenant, plain.scope, given_.scope) == ("file", "variable", "argument")


def test_a_mistyped_variable_is_named_and_those_of_other_programs_are_not(url, monkeypatch):
    for variable in ("MEMFOLD_TENNANT", "memfold_scope", "MEMFOLD_PORT", "MEMFOLD_SERVICE_HOST", "MEMFOLD_TOKENS"):
        monkeypatch.setenv(variable, "other")
    with pytest.warns(UserWarning, match="is ignored") as caught, Memory(url) as memory:
        assert (memory.tenant, memory.scope) == ("default", "default")
    assert [str(each.message) for each in caught] == [
        "MEMFOLD_TENNANT is ignored; did you mean MEMFOLD_TENANT?",
        "memfold_scope is ignored; did you mean MEMFOLD_SCOPE?",
    ]
