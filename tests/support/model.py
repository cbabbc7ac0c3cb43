"""A scripted OpenAI-compatible endpoint on loopback. Its answers are made by rule from the prompt."""

import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from msgspec import Struct

_NUMBERED = re.compile(r"^\[(\d+)\] (?:[\d-]{10} )?(\w+): (.*)", re.M)
_LISTED = re.compile(r"^\[(\d+)\] \((?:[\d-]{10}, )?(\w+).*?\) (.*)", re.M)


class Raw(Struct):
    """A whole HTTP reply, for what is not a normal completion."""

    status: int
    body: object
    headers: dict = {}


def completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return Raw(200, {"choices": [{"index": 0, "finish_reason": finish_reason, "message": message}]})


def numbered(request):
    """Number, role or section, and text of each line and event in a request."""
    return [(int(n), role, text) for n, role, text in _NUMBERED.findall(request["messages"][-1]["content"])]


def listed(request, heading):
    """Number, kind and text of each statement or to-do under a heading: "Known", "Open" or "Candidates"."""
    part = request["messages"][-1]["content"].partition(f"\n# {heading}")[2].partition("\n# ")[0]
    return [(int(n), kind, text) for n, kind, text in _LISTED.findall(part)]


def claim(section, text, *cites):
    return {"section": section, "text": text, "cites": list(cites), "uncertain": False}


def faithful(request):
    """A sound answer: earlier lines are kept, and some new events are quoted after "Noted:"."""
    if "same" in request["response_format"]["json_schema"]["schema"]["properties"]:
        return {"same": []}
    shown = numbered(request)
    events = [each for each in shown if each[1] in ("user", "assistant", "tool", "record")]
    old = [claim(section, text, n) for n, section, text in shown if (n, section, text) not in events]
    if "lines" in request["response_format"]["json_schema"]["schema"]["properties"]:
        return {"lines": [each | {"text": f"Condensed: {each['text']}"} for each in old[:8]]}
    spoken = [each for each in events if each[1] != "tool"] or events
    new = [claim("done", "Noted: " + " ".join(text.split()[:20]), n) for n, _, text in spoken[-6:]]
    standing = [each for each in old if each["section"] in ("goal", "constraints", "preferences")]
    return {
        "chunk": new,
        "session": standing + [c for c in old if c not in standing][-10:] + new,
        "ended": [],
        "facts": [],
    }


def bag_of_words(text):
    vector = [0.0] * 64
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % 64] += 1
    return vector


class FakeModel:
    """`answer(request)` returns the JSON of a reply, or a `Raw`. Those in `script` are used first, one a call."""

    def __init__(self):
        self.requests, self.embedded, self.script = [], [], []
        self.answer, self.embed = faithful, bag_of_words
        self.embeddings_reply = None
        fake = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                reply = fake._reply(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                body = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
                try:
                    self.send_response(reply.status)
                    for name, value in {
                        "Content-Type": "application/json",
                        "Content-Length": len(body),
                        **reply.headers,
                    }.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)
                except OSError:
                    pass  # The client gave up waiting.

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def _reply(self, path, request):
        if path.endswith("/embeddings"):
            if self.embeddings_reply and (reply := self.embeddings_reply(request)):
                return reply
            self.embedded += request["input"]
            return Raw(
                200, {"data": [{"index": i, "embedding": self.embed(t)} for i, t in enumerate(request["input"])]}
            )
        self.requests.append(request)
        reply = self.script.pop(0) if self.script else self.answer
        reply = reply(request) if callable(reply) else reply
        return reply if isinstance(reply, Raw) else completion(json.dumps(reply))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
