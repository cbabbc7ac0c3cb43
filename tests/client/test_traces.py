"""Spans, as OpenTelemetry's own SDK exports them."""

import asyncio
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import assistant, eventually, user
from support.model import Raw

from memfold import AsyncMemory, InvalidInput
from memfold.engine.formats.messages import cost

SAID = [user("Send the zebra to Tromsø. Never fold a zebra."), assistant("The zebra left on Friday.")]


@pytest.fixture
def spans(monkeypatch):
    """The spans so far. The real `set_tracer_provider` could not be undone for the tests that follow."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    yield lambda name: [span for span in exporter.get_finished_spans() if span.name == name]
    assert [span.name for span in exporter.get_finished_spans() if "zebra" in span.to_json()] == []


def test_append_context_and_recall_are_spans_with_counts(memory, spans):
    memory = memory.scoped("zebra")
    session = memory.session("zebra")
    session.append(message=SAID[0], id="zebra")
    session.extend(iter(SAID), ["zebra", None])
    session.extend(messages=iter(SAID))
    memory.sync()
    context, hits = session.context(query="zebra"), memory.recall("zebra")
    assert len(session.events()) == 4
    one, both, _ = spans("memfold.append")
    assert one.attributes["memfold.tokens"] == cost(SAID[0])
    assert both.attributes == {"memfold.tokens": sum(map(cost, SAID)), "memfold.events": 2, "memfold.duplicates": 1}
    assert spans("memfold.context")[0].attributes["memfold.tokens"] == context.tokens > 0
    recalled = spans("memfold.recall")[0].attributes
    assert recalled["memfold.hits"] == len(hits) > 0 and recalled["memfold.tokens"] > 0


def test_tasks_at_once_each_have_their_own_parent(memory, url, spans):
    async def turn(shared, name):
        with trace.get_tracer("app").start_as_current_span("turn"):
            await shared.session(name).append(SAID[0])
            await shared.session(name).context()
            await shared.recall("zebra")

    async def turns():
        async with AsyncMemory(url, timeout=20) as shared:
            await asyncio.gather(*(turn(shared, name) for name in "abc"))

    asyncio.run(turns())
    parents = sorted(span.context.span_id for span in spans("turn"))
    for name in ("memfold.append", "memfold.context", "memfold.recall"):
        assert sorted(span.parent.span_id for span in spans(name)) == parents and len(parents) == 3


def test_an_error_leaves_its_class_and_not_its_words(memory, spans):
    with pytest.raises(InvalidInput, match="zebra"):
        memory.recall("parcel", kind="zebra")
    (span,) = spans("memfold.recall")
    assert span.attributes == {"error.type": "InvalidInput"} and not span.events and not span.status.is_ok


def test_the_workers_model_calls_are_spans(open_memory, model, spans):
    memory = open_memory(model="m", embedding_model="e", model_backoff=0.01)
    model.script.append(Raw(500, {"error": {"message": "no zebra here"}}, {}))
    memory.session("s").extend(SAID)
    memory.session("s").end()
    eventually(lambda: len(spans("chat m")) > 1 and spans("embeddings e"))
    memory.sync()
    failed, *answered = spans("chat m")
    assert "error.type" in failed.attributes
    spent = memory.stats()["spent_today"]
    assert sum(span.attributes["gen_ai.usage.output_tokens"] for span in answered) == spent["output_tokens"] > 0
    assert spans("embeddings e")[0].attributes["gen_ai.usage.input_tokens"] > 0
    assert {span.attributes["gen_ai.provider.name"] for span in (failed, *spans("embeddings e"))} == {"openai"}


def test_memfold_never_imports_opentelemetry(memory, url):
    """redis-py does, where it is installed. So this looks at who asks."""
    program = f"""
import builtins
askers, plain = set(), builtins.__import__
def watched(name, globals=None, *rest, **more):
    if name.startswith("opentelemetry"):
        askers.add((globals or dict()).get("__name__", "").partition(".")[0])
    return plain(name, globals, *rest, **more)
builtins.__import__ = watched
import memfold, memfold.worker.vectors, memfold.engine.model.jobs
with memfold.Memory({url!r}, timeout=20) as memory:
    memory.session("s").append({SAID[0]!r})
    assert memory.session("s").context().messages and memory.recall("zebra")
import opentelemetry
assert "__main__" in askers and "memfold" not in askers
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
