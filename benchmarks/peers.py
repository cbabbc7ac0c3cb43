"""One peer's side of speed.py, which runs this file in the peers' own environment.

    python peers.py PEER FOLDER URL    # reads FOLDER/events.json, and writes FOLDER/result.json

Models are mocks in this process, which answer at once, so a peer pays only for its own work. The one socket in use is
that of the benchmark's Redis.
"""

import asyncio
import json
import os
import statistics
import sys
import time
import zlib
from collections import deque
from pathlib import Path

_READS = 100


def _timed(action, *arguments, **options) -> float:
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def _turns(events: list[dict]) -> list[list[dict]]:
    turns = []
    for event in events:
        if event["role"] == "user" or not turns:
            turns.append([])
        turns[-1].append(event)
    return turns


def _by_turn(write, events: list[dict]) -> dict:
    """These peers take a whole turn at a time, so each of its events is given an equal share of that time."""
    times = [share for turn in _turns(events) for share in [_timed(write, turn) / len(turn)] * len(turn)]
    return {"append": statistics.median(times), "views": len(times) / sum(times)}


def _questions(events: list[dict]) -> list[str]:
    return [turn[0]["content"] for turn in _turns(events)][-_READS:]


def _exchange(said: str) -> list[dict]:
    return [{"role": "user", "content": said}, {"role": "assistant", "content": f"I have noted that: {said}"}]


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _mock_model(respond):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import convert_to_messages
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Mock(BaseChatModel):
        @property
        def _llm_type(self):
            return "mock"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            (reply,) = convert_to_messages([{"role": "assistant", "content": ""} | respond(messages)])
            return ChatResult(generations=[ChatGeneration(message=reply)])

    return Mock()


def redis_session(events: list[dict], folder: Path, url: str) -> dict:
    from agents.extensions.memory import RedisSession
    from redis.asyncio import Redis

    async def timed(awaitable) -> float:
        start = time.perf_counter()
        await awaitable
        return time.perf_counter() - start

    async def turn(session, asked: dict, reply: dict) -> None:
        await session.add_items([asked])
        await session.get_items(30)
        await session.add_items([reply])

    async def run() -> dict:
        async with Redis.from_url(url) as client:
            single, batched = (RedisSession(name, redis_client=client) for name in ("single", "batched"))
            appends = [await timed(single.add_items([event])) for event in events]
            stored = sum([await client.memory_usage(key, samples=0) async for key in client.scan_iter("agents:*")])
            batches = [await timed(batched.add_items(events[at : at + 100])) for at in range(0, len(events), 100)]
            reads = [await timed(single.get_items(30)) for _ in range(_READS)]
            assert await single.get_items() == events
            turns = [await timed(turn(single, *_exchange(said))) for said in _questions(events)]
        return {
            "append": statistics.median(appends),
            "extend": len(events) / sum(batches),
            "context": statistics.median(reads),
            "turn": statistics.median(turns),
            "bytes": stored,
        }

    return asyncio.run(run())


def langchain(events: list[dict], folder: Path, url: str) -> dict:
    """A `create_agent` loop whose model and tools replay the events, summarised at memfold's chunk size."""
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware
    from langchain_core.tools import StructuredTool
    from langgraph.checkpoint.sqlite import SqliteSaver

    replies, outputs, thread = deque(), deque(), {"configurable": {"thread_id": "s"}}
    names = {call["function"]["name"] for event in events for call in event.get("tool_calls") or ()}
    schema = {"type": "object", "properties": {}}
    tools = [
        StructuredTool(name=name, description=name, args_schema=schema, func=lambda **_: outputs.popleft())
        for name in sorted(names)
    ]
    summariser = _mock_model(lambda prompt: {"content": prompt[-1].text[-2000:]})
    middleware = SummarizationMiddleware(summariser, trigger=("tokens", 16_000), trim_tokens_to_summarize=None)
    model = _mock_model(lambda _: replies.popleft() if replies else {})

    def write(turn: list[dict]) -> None:
        replies.extend(event for event in turn if event["role"] == "assistant")
        outputs.extend(event["content"] for event in turn if event["role"] == "tool")
        agent.invoke({"messages": turn[:1]}, thread)
        assert not replies and not outputs

    with SqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        agent = create_agent(model, tools, middleware=[middleware], checkpointer=saver)
        found = _by_turn(write, events)
        found["context"] = statistics.median(_timed(agent.get_state, thread) for _ in range(_READS))
    found["bytes"] = _size(folder)
    with SqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        agent = create_agent(model, tools, middleware=[middleware], checkpointer=saver)
        found["turn"] = statistics.median(_timed(write, _exchange(said)) for said in _questions(events))
    return found


def mem0(events: list[dict], folder: Path, url: str) -> dict:
    """Its default stores, Qdrant in a folder and SQLite. The mock extracts one memory from each turn."""
    from langchain_core.embeddings import Embeddings
    from mem0 import Memory

    class BagOfWords(Embeddings):
        def embed_query(self, text):
            vector = [0.0] * 1535 + [1.0]  # The size of its default model's vectors.
            for word in text.lower().split():
                vector[zlib.crc32(word.encode()) % 1535] += 1
            return vector

        def embed_documents(self, texts):
            return list(map(self.embed_query, texts))

    def extract(prompt):
        said = prompt[-1].text.rpartition("## New Messages\n")[2].partition("\n")[0]
        return {"content": json.dumps({"memory": [{"text": said[:150]}]})}

    memory = Memory.from_config(
        {
            "llm": {"provider": "langchain", "config": {"model": _mock_model(extract)}},
            "embedder": {"provider": "langchain", "config": {"model": BagOfWords()}},
            "vector_store": {"provider": "qdrant", "config": {"path": str(folder / "qdrant")}},
            "history_db_path": str(folder / "history.db"),
        }
    )
    found, own = _by_turn(lambda turn: memory.add(turn, user_id="u"), events), {"user_id": "u"}
    questions = _questions(events)
    assert memory.search(questions[0], filters=own)["results"]
    found["context"] = statistics.median(_timed(memory.search, question, filters=own) for question in questions)
    found["bytes"] = _size(folder)

    def turn(said: str) -> None:
        memory.search(said, filters=own)
        memory.add(_exchange(said), user_id="u")

    found["turn"] = statistics.median(_timed(turn, said) for said in questions)
    memory.vector_store.client.close()
    return found


if __name__ == "__main__":
    name, place, url = sys.argv[1:]
    os.environ.update(
        MEM0_TELEMETRY="False", MEM0_DIR=place, OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false"
    )
    sys.modules.update(spacy=None, fastembed=None)  # Where these are installed, mem0 has them download models.
    (data := Path(place, name)).mkdir()
    peer = {"redis_session": redis_session, "langchain": langchain, "mem0": mem0}[name]
    result = peer(json.loads(Path(place, "events.json").read_bytes()), data, url)
    Path(place, "result.json").write_text(json.dumps(result))
