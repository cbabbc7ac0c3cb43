"""AutoGPT's logs, and system messages that replace each other."""

import json
from itertools import chain

from support import assistant, run, text_of, user

PROMPT = {
    "role": "system",
    "content": "You are Auto-GPT, an assistant.\n\n## Goals\nFulfil:\n1. Follow the notes in a.txt",
}
NEXT = user("Determine exactly one command to use, and respond using the JSON schema.")


def system(text):
    return {"role": "system", "content": text}


def step(file, output):
    reply = {"thoughts": {"text": f"I need {file}."}, "command": {"name": "read_file", "args": {"filename": file}}}
    return [assistant(json.dumps(reply)), system(f"Command read_file returned: {output}")]


STEPS = [step("a.txt", "The gate code is 3145."), step("b.txt", "Wait."), step("b.txt", "Wait."), step("c.txt", "9471")]
REQUESTS = [
    message
    for done in range(len(STEPS) + 1)
    for message in (PROMPT, system(f"The time is 10:0{done}"), *chain(*STEPS[max(done - 3, 0) : done]), NEXT)
]


def imported(memory, url, tmp_path, log):
    (tmp_path / "run.json").write_text(json.dumps(log))
    run("import", tmp_path / "run.json", store=url)
    memory.sync()
    return memory.session("run")


def test_each_command_is_one_call_with_its_result(memory, url, tmp_path):
    session = imported(memory, url, tmp_path, {"messages": REQUESTS})
    messages = [event.message for event in session.events()]
    assert [call.arguments["filename"] for each in messages for call in each.calls] == [
        "a.txt",
        "b.txt",
        "b.txt",
        "c.txt",
    ]
    assert [each.text for each in messages if each.role == "user"] == ["1. Follow the notes in a.txt"]
    context = session.context(4000)
    assert all(words in text_of(context) for words in ("You are Auto-GPT", "3145", "9471"))
    assert "3145" in memory.recall("gate code", role="tool")[0].text


def test_an_array_that_is_one_history_is_read_too(memory, url, tmp_path):
    session = imported(memory, url, tmp_path, [PROMPT, NEXT, *STEPS[0], NEXT, *STEPS[3]])
    results = [result.text for event in session.events() for result in event.message.results]
    assert results == ["The gate code is 3145.", "9471"]


def test_a_log_that_was_imported_message_for_message_is_not_added_again(memory, url, tmp_path):
    for number, message in enumerate(REQUESTS, 1):
        memory.session("run").append(message, id=str(number))
    session = imported(memory, url, tmp_path, {"messages": REQUESTS})
    assert [event.data for event in session.events() if event.message.role] == REQUESTS
    assert [info.id for info in memory.sessions()] == ["run"]


def test_recall_finds_a_system_message_for_as_long_as_it_is_replaced(memory, url):
    session = memory.session("s")
    session.extend([system("The gate code is 3145."), user("Hello."), system("The locker code is 9471.")])

    def found():
        return [(hit.role, hit.text) for hit in memory.recall("code", kind="event") if "code" in hit.text]

    assert found() == [("system", "The gate code is 3145.")]
    session.pop()
    assert found() == []
    run("verify", store=url)
    session.extend([system("The gate code is 3145."), user("Go on.")])
    assert found() == []
