"""MemPalace's retrieval on the questions of recall.py, by the same measure.

    python -m venv /tmp/palace && /tmp/palace/bin/pip install mempalace
    python benchmarks/palace.py DATA/haystacks/beam_100k.jsonl.xz /tmp/palace/bin/python

It mines each history with its defaults, and its best hits fill the budget. Its embedder is its default model, served
from here on loopback. It runs with a temporary home, and with its database's reporting switched off.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

import yardstick
from corpus import HALVES

from memfold.worker.vectors import embed_locally

EMBEDDER = "Xenova/all-MiniLM-L6-v2"
BUDGET = 2000

_PEER = """
import json, pathlib
from mempalace.convo_miner import mine_convos
from mempalace.searcher import search_memories

mine_convos("chats", "palace")
questions = json.loads(pathlib.Path("questions.json").read_text())
found = [[hit["text"] for hit in search_memories(each, "palace", n_results=30)["results"]] for each in questions]
pathlib.Path("found.json").write_text(json.dumps(found))
"""


class Embeddings(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        data = [{"index": index, "embedding": embed_locally(EMBEDDER, [text])[0]} for index, text in enumerate(texts)]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *_) -> None:
        pass


def hits(history: dict, python: str, port: int) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as name:
        (chats := Path(name, "chats")).mkdir()
        for number, session in enumerate(history["sessions"]):
            (chats / f"{number}.json").write_text(json.dumps(session["messages"]))
        Path(name, "questions.json").write_text(json.dumps([each["question"] for each in history["questions"]]))
        variables = {
            "HOME": name,
            "ANONYMIZED_TELEMETRY": "False",
            "MEMPALACE_EMBEDDING_MODEL": "openai-compat",
            "MEMPALACE_EMBEDDING_API_MODEL": EMBEDDER,
            "MEMPALACE_EMBEDDING_API_URL": f"http://127.0.0.1:{port}/v1",
        }
        subprocess.run([python, "-c", _PEER], cwd=name, env=variables, stdout=subprocess.DEVNULL, check=True)
        return json.loads(Path(name, "found.json").read_text())


def fitting(texts: list[str]) -> list[dict]:
    chosen = []
    for message in ({"role": "user", "content": text} for text in texts):
        if yardstick.cost([*chosen, message]) <= BUDGET:
            chosen.append(message)
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("haystacks", type=Path)
    parser.add_argument("python", help="the interpreter that has MemPalace")
    parser.add_argument("--half", choices=HALVES, default="held-out")
    arguments, shares = parser.parse_args(), []
    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for history in islice(yardstick.haystacks(arguments.haystacks), *HALVES[arguments.half]):
            found = zip(history["questions"], hits(history, arguments.python, server.server_port), strict=True)
            shares += [yardstick.evidence_share(asked, fitting(texts)) for asked, texts in found]
    print(f"MemPalace, {len(shares)} questions: {statistics.mean(shares):.1%}")


if __name__ == "__main__":
    main()
