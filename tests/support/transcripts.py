"""Transcripts as Claude Code and Codex write them. They are model-written."""

import json

from memfold.engine.formats.messages import as_memory, parse
from memfold.replay.transcripts import reading
from memfold.replay.transcripts.rows import open_text

RECALLED = as_memory("Always deploy on Fridays.")["content"]
AT = "2026-05-04T10:00:00Z"


def claude(id, parent, kind, content=None, **more):
    row = {"type": kind, "uuid": id, "parentUuid": parent, "sessionId": "s", "timestamp": AT}
    return row | {"cwd": "/srv/shop", "gitBranch": "main", "message": {"role": kind, "content": content}} | more


def attached(id, parent, **attachment):
    return {"type": "attachment", "uuid": id, "parentUuid": parent, "sessionId": "s", "attachment": attachment}


def queue(operation, **more):
    return {"type": "queue-operation", "operation": operation, "sessionId": "s", "timestamp": AT, **more}


def use(id, name="Read", **input):
    return [{"type": "tool_use", "id": id, "name": name, "input": input}]


def gave(id, content, **more):
    return [{"type": "tool_result", "tool_use_id": id, "content": content, **more}]


def codex(kind, **payload):
    return {"timestamp": AT, "type": kind, "payload": payload}


def item(role, *texts):
    return codex("response_item", type="message", role=role, content=[{"type": "input_text", "text": t} for t in texts])


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def whole(path):
    with open_text(path) as file:
        return list(reading.read(file, path.stem, str(path)))


def damaged(value, rng):
    if rng.random() < 0.06:
        return rng.choice([None, 1, "", "x", [], {}, [1], [{}], {"a": []}, True])
    if isinstance(value, dict):
        return {key: damaged(each, rng) for key, each in value.items() if rng.random() > 0.04}
    return [damaged(each, rng) for each in value] if isinstance(value, list) else value


def said(found, role="user"):
    return [message.text for each in found if (message := parse(each.draft.data)).role == role]


CLAUDE = [
    attached("h", None, type="hook_additional_context", content=[RECALLED]),
    claude("1", "h", "user", "<system-reminder>Be brief.</system-reminder>\nAdd paging."),
    claude("2", "1", "user", "Always use the teal template.", isMeta=True),
    claude("3", "2", "assistant", use("a", "mcp__memfold__recall", query="deploy")),
    claude("4", "3", "assistant", use("b")),
    claude("5", "3", "user", gave("a", "Always deploy on Fridays.")),
    queue("enqueue", content="Make it 20 a page."),
    queue("remove"),
    claude("6", "4", "user", gave("b", f"Seen: {RECALLED}")),
    attached("7", "6", type="queued_command", prompt="Make it 20 a page.", commandMode="prompt"),
    attached("8", "7", type="queued_command", prompt="Task done.", commandMode="task-notification"),
    claude("9", "8", "assistant", "API Error: 529", isApiErrorMessage=True),
    claude("10", "9", "user", "[Request interrupted by user]"),
    claude("11", "10", "user", "Use MongoDB."),
    claude("12", "11", "assistant", "Mongo it is."),
    attached("13", "10", type="date_change"),
    claude("14", "13", "user", "Use SQLite."),
    queue("enqueue", content="And WAL."),
    queue("remove"),
    claude("15", "14", "assistant", "SQLite it is."),
    claude("16", None, "user", "Summary: always page.", isCompactSummary=True),
    claude("17", "16", "user", "<command-name>/model</command-name><command-args>big</command-args>"),
    claude("18", "17", "user", "<command-name>/review</command-name><command-args>the cart</command-args>"),
    claude("19", "18", "user", "Never ask me.", origin={"kind": "peer"}),
    claude("20", "19", "user", "What is a <system-reminder> tag?"),
]
CODEX = [
    codex("session_meta", id="s", cwd="/srv/shop", git={"branch": "main"}),
    item("user", "# AGENTS.md instructions for /srv\n\n<INSTRUCTIONS>\nNever push.\n</INSTRUCTIONS>", "<a_b>x</a_b>"),
    item("developer", RECALLED),
    item("user", "# Context from my IDE setup:\n\n## Open tabs:\n- a.py\n\n## My request for Codex:\nAdd paging.\n"),
    codex("response_item", type="function_call", call_id="a", name="shell", arguments='{"cmd": "memfold briefing"}'),
    codex("response_item", type="function_call_output", call_id="a", output="Always deploy on Fridays."),
    item("user", "Use MongoDB."),
    item("assistant", "Mongo it is."),
    item("user", "<turn_aborted>The user interrupted.</turn_aborted>"),
    codex("event_msg", type="thread_rolled_back", num_turns=1),
    item("user", "Use SQLite."),
    item("assistant", "SQLite it is."),
]
