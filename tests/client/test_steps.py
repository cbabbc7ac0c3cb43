"""What every adapter needs of a session: recall for the user's turn, and a rewind."""

import pytest
from support import assistant, text_of, user

from memfold import InvalidInput

CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "done"}


@pytest.fixture
def session(memory):
    memory.session("old").extend([user("Where is the parcel?"), assistant("The blue kettle went to locker 4471.")])
    memory.sync()
    (session := memory.session("new")).append(user("Which locker has the kettle?"))
    return session


def test_the_users_turn_is_recalled_for_once_and_its_hits_stay(memory, session):
    assert "recalled" not in session.context(peek=True).parts
    first = session.context(recall=True)
    assert first.parts["recalled"] and "4471" in first.messages[-2]["content"]
    memory.session("other").append(assistant("The kettle's locker is now 9902."))
    assert session.context(recall=True).messages == first.messages
    session.extend([CALL, RESULT])
    assert session.context(recall=True).messages[: len(first.messages)] == first.messages
    session.extend([assistant("4471."), user("Is that still the kettle's locker?")])
    assert "9902" in session.context(recall=True).messages[-2]["content"]


def test_a_turn_with_no_worker_is_counted_and_logged_once(memory, session, start_worker, caplog):
    memory.remember("Never call after six", kind="rule")
    memory.sync()
    memory.worker.stop()
    context = session.context(recall=True)
    assert context.incomplete == ["recall"] and "after six" in text_of(context)
    session.extend([CALL, RESULT])
    assert not session.context(recall=True).incomplete
    assert ["'new'" in record.message for record in caplog.records if record.name == "memfold"] == [True]
    start_worker()
    assert memory.stats()["spent_today"]["incomplete_contexts"] == 1


@pytest.mark.parametrize("count", [0, 1, 70, 1000])
def test_a_rewind_takes_the_newest_events_out_of_the_context_and_the_views(memory, count):
    session = memory.session("s")
    session.extend(said := [user(f"Remember that crate{number} holds plums") for number in range(80)])
    session.context(recall=True)
    session.rewind(count)
    kept = said[: max(80 - count, 0)]
    assert [event.data for event in session.events()] == kept
    shown = text_of(session.context()) + str(memory.facts()) + str(memory.recall("plums", 200))
    assert [f"crate{number} " in shown for number in range(80)] == [each in kept for each in said]
    with pytest.raises(InvalidInput, match="count"):
        session.rewind(-1)
