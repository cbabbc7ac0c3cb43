"""The model is shown the plans that a user approved, and the options that they chose among."""

import json

import pytest
from support import call, result, user

STEPS = "\n".join(f"- Step {number}: move the orders of region {number} to the new queue" for number in range(40))
PLAN = f"# Move the queue\n{STEPS}\n## Decision\nWe keep RabbitMQ, since Kafka is too costly.\n{STEPS}"
OPTIONS = [
    {"label": f"Store {number}", "description": f"Reason {number}: " + "it is sound " * 12} for number in range(9)
]
ASKED = {"id": "store", "question": "Which store?", "options": OPTIONS}


@pytest.fixture
def prompt_after(open_memory, model):
    def summarise(*chunks):
        memory = open_memory(model="m")
        for messages in chunks:
            memory.session("s").extend(messages)
            memory.session("s").end()
            memory.sync()
        return model.requests[-1]["messages"][-1]["content"].partition("# New events")[2]

    return summarise


@pytest.mark.parametrize(
    "messages",
    [
        [call("c", "propose", plan=PLAN), result("c", "Approved.")],
        [call("c", "ExitPlanMode", plan=PLAN), result("c", f"Approved.\n## Approved Plan:\n{PLAN}")],
        [call("c", "exit_plan_mode"), result("c", f"Approved.\n## Approved Plan:\n{PLAN}")],
    ],
    ids=["in the call", "in both", "in the result"],
)
def test_an_approved_plan_is_shown_whole_and_once(prompt_after, messages):
    assert prompt_after([user("Plan the move."), *messages]).count("Kafka is too costly") == 1


def test_so_is_one_that_was_approved_after_its_chunk_had_ended(prompt_after):
    assert "Kafka is too costly" in prompt_after([call("c", "propose", plan=PLAN)], [result("c", "Approved.")])


def test_a_refused_plan_and_a_file_stay_excerpts(prompt_after):
    refusal = {"type": "tool_result", "tool_use_id": "c", "is_error": True, "content": "The user said: use a switch"}
    shown = prompt_after([call("c", "propose", plan=PLAN), user([refusal]), call("d", "read"), result("d", PLAN)])
    assert "use a switch" in shown and "Kafka" not in shown


@pytest.mark.parametrize("arguments", [{"questions": [ASKED]}, ASKED], ids=["a list", "one"])
def test_a_choice_is_shown_with_what_each_option_means(prompt_after, arguments):
    asking = call("c", "ask", **{name: value for name, value in arguments.items() if name != "id"})
    shown = prompt_after([asking, result("c", json.dumps({"answers": {"store": {"answers": ["Store 5"]}}}))])
    assert "Which store?" in shown.partition("The answer:")[2] and "- option Store 5: Reason 5" in shown
