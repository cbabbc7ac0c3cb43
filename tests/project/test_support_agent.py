"""The example application, as its own process, with a scripted model."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest
from support import ROOT, eventually
from support.model import completion
from support.processes import free_port


@pytest.fixture
def http(memory, url, model):
    model.answer, port = lambda request: completion("Noted."), free_port()
    words = [sys.executable, ROOT / "examples/support_agent.py", "some-model", str(port)]
    with (
        subprocess.Popen(words, env=os.environ | {"MEMFOLD_STORE": url, "OPENAI_API_KEY": "unused"}) as server,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):

        def listens():
            assert server.poll() is None
            with suppress(httpx2.ConnectError):
                return client.get("/me")

        try:
            eventually(listens, 90)
            yield client
        finally:
            server.terminate()


@pytest.mark.slow
def test_customers_are_served_apart_change_their_minds_and_are_erased(http, memory, model):
    def say(customer, ticket, text):
        reply = http.post(f"/tickets/{ticket}", json={"text": text}, headers={"X-Customer": customer})
        assert reply.json() == {"reply": "Noted."}
        prompts = (request["messages"] for request in reversed(model.requests))
        return json.dumps(next(prompt for prompt in prompts if prompt[-1]["content"] == text))

    def visit(number):
        say(f"c{number}", 1, f"My order number is ORD-{number}.")
        return say(f"c{number}", 2, f"Where is my order? It is {number} days late.")

    with ThreadPoolExecutor(4) as pool:
        for number, prompt in enumerate(pool.map(visit, range(20))):
            assert set(re.findall(r"ORD-\d+", prompt)) == {f"ORD-{number}"} and "within 30 days" in prompt

    say("ada", 1, "Always answer me in French. I live in Lisbon.")
    prompt = say("ada", 2, "Hello again.")
    assert "in French" in prompt and "Lisbon" in prompt
    say("ada", 2, "Actually, stop answering me in French. From now on, answer me in English.")
    prompt = say("ada", 3, "Can you answer a question about returns?")
    assert "- From now on, answer me in English" in prompt
    assert not re.search(r"(?<!no longer holds\): )Always answer me in French", prompt)
    assert "Lisbon" in http.get("/me", headers={"X-Customer": "ada"}).text

    assert "archive" in http.delete("/me", headers={"X-Customer": "ada"}).json()["checked"]
    assert http.get("/me", headers={"X-Customer": "ada"}).json() == []
    assert not memory.scoped("customer-ada").scan("Lisbon")
    prompt = say("ada", 1, "Where do I live?")
    assert "Lisbon" not in prompt and "English" not in prompt and "within 30 days" in prompt
    assert "ORD-7" in say("c7", 3, "What was my order number?")

    assert http.post("/tickets/1", json={"text": "Hi"}).status_code == 422
    assert http.post("/tickets/1", json={"text": "Hi"}, headers={"X-Customer": "x" * 5000}).status_code == 400
    http.delete("/me", headers={"X-Customer": "company"})
    assert len(memory.scoped("company").facts()) == 2
