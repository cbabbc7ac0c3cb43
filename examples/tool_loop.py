"""A plain tool loop on the openai client, with a bounded context and memory tools.

    python examples/tool_loop.py MODEL SESSION "What does app.log say went wrong?"

Run it again with the same SESSION to go on with the conversation. The agent can read files under the current folder.
OPENAI_API_KEY and OPENAI_BASE_URL choose the provider, and MEMFOLD_STORE the store.
"""

import json
import sys
from pathlib import Path

from openai import OpenAI

from memfold import Memory
from memfold.integrations.tools import MemoryTools

BUDGET = 4000
MOST_STEPS = 50
SYSTEM = {"role": "system", "content": "You are a careful assistant. Use your memory tools before you ask twice."}
READ_FILE = {
    "type": "function",
    "function": {
        "name": "read_file",
        "description": "Read a text file in the current folder.",
        "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    },
}


def read_file(arguments: str) -> str:
    try:
        path = Path(json.loads(arguments)["path"]).resolve().relative_to(Path.cwd().resolve())
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except (OSError, ValueError, KeyError, TypeError) as error:
        return f"Error: {error}"


def main(model: str, name: str, request: str) -> None:
    client = OpenAI()
    with Memory() as memory:
        session, tools = memory.session(name), MemoryTools(memory, name)
        session.append(SYSTEM, id="system")  # With an id, a second run adds nothing.
        session.append({"role": "user", "content": request})
        for _ in range(MOST_STEPS):
            messages = session.context(BUDGET, recall=True).messages
            completion = client.chat.completions.create(
                model=model, messages=messages, tools=[READ_FILE, *tools.definitions]
            )
            session.append(reply := completion.choices[0].message)
            if not reply.tool_calls:
                print(reply.content)
                return
            for call in reply.tool_calls:
                tool, arguments = call.function.name, call.function.arguments
                output = read_file(arguments) if tool == "read_file" else tools.call(tool, arguments)
                session.append({"role": "tool", "tool_call_id": call.id, "content": output})
        sys.exit(f"No answer after {MOST_STEPS} steps.")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
