"""The real Claude Code and Codex, in a temporary home, talking to a scripted endpoint and to nothing else."""

import json
import os
import shlex
import shutil
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from uuid import uuid4

import pytest

from support.terminal import Terminal

PROGRAMS = {"claude-code": "claude", "codex": "codex"}
_PACKAGES = {"claude-code": ("claude_agent_sdk", "_bundled/claude"), "codex": ("codex_cli_bin", "bin/codex")}
_CODEX_CONFIG = """\
model_provider = "scripted"

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


def _messages(text):
    block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}, "end_turn"
    if isinstance(text, dict):
        block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": text["name"], "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(text["arguments"])}, "tool_use"
    usage = {"input_tokens": 700, "output_tokens": 1}
    opening = {"id": uuid4().hex, "type": "message", "role": "assistant", "model": "x", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 30}},
        {"type": "message_stop"},
    ]


def _responses(text):
    item = {"type": "message", "role": "assistant", "id": "m", "content": [{"type": "output_text", "text": text}]}
    if isinstance(text, dict):
        item = text | {"type": "function_call", "call_id": uuid4().hex, "arguments": json.dumps(text["arguments"])}
    usage = {"input_tokens": 700, "output_tokens": 30, "total_tokens": 730}
    return [
        {"type": "response.created", "response": {"id": "r"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r", "usage": usage}},
    ]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.agents.requests.append(request)
        answer = self.server.agents.answer(request)
        if isinstance(answer, str | dict):
            events = (_messages if "messages" in self.path else _responses)(answer)
            status, kind = 200, "text/event-stream"
            body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        else:
            status, kind, body = answer[0], "application/json", json.dumps({"type": "error", "error": answer[1]})
        with suppress(OSError):  # The client gave up waiting.
            self.send_response(status)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@cache
def _can_isolate():
    if not (shutil.which("unshare") and shutil.which("ip")):
        return False
    return subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0


class Agents:
    """A context manager. `environment` is all that a client may be given, and has both clients on its PATH.

    `requests` has the bodies that reached the endpoint. `answer` takes one, and returns a text, (status, error),
    or a tool call as a dict with its `name` and `arguments`.
    """

    def __init__(self, home):
        self.home, self.requests, self.answer = Path(home), [], lambda request: "Noted."
        self._folder = Path(tempfile.mkdtemp(prefix="memfold-agents-", dir="/tmp"))
        self._servers = [
            ThreadingHTTPServer(("127.0.0.1", 0), _Handler),
            socketserver.ThreadingUnixStreamServer(str(self._folder / "endpoint"), _Handler),
        ]
        for server in self._servers:
            server.agents, server.daemon_threads = self, True
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._port = self._servers[0].server_port
        url = f"http://127.0.0.1:{self._port}"
        self.environment = {
            "HOME": str(self.home),
            "PATH": f"{self._folder}:{os.defpath}",
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        } | {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
        for folder in (".claude", ".codex"):
            (self.home / folder).mkdir(parents=True, exist_ok=True)
        (self.home / ".codex/config.toml").write_text(_CODEX_CONFIG.format(url=url))

    def require(self, client):
        """Put the client on the environment's PATH, or skip the test."""
        package, inside = _PACKAGES[client]
        if not (spec := find_spec(package)):
            pytest.skip(f"{client} is not installed: pip install claude-agent-sdk openai-codex-cli-bin")
        words = [Path(spec.origin).parent / inside]
        if _can_isolate():
            bridge = [sys.executable, "-I", Path(__file__).with_name("offline.py"), shutil.which("ip"), self._port]
            words = [shutil.which("unshare"), "-n", *bridge, self._folder / "endpoint", *words]
        script = self._folder / PROGRAMS[client]
        if not script.exists():
            script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
            script.chmod(0o700)
        return script

    def run(self, client, *words, cwd):
        """Run the client with these arguments. Returns what it printed."""
        done = subprocess.run(
            [self.require(client), *words],
            cwd=cwd,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def say(self, client, text, *words, cwd):
        """One whole session, with the home's hooks. Returns the requests that it made, as JSON text."""
        before = len(self.requests)
        mode = ["exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust"] if client == "codex" else ["-p"]
        self.run(client, *mode, text, *words, cwd=cwd)
        return json.dumps(self.requests[before:], ensure_ascii=False)

    def wait_for_tools(self, client):
        """The arguments with which it starts no turn before memfold's MCP server is up."""
        if client == "codex":
            return ["-c", "mcp_servers.memfold.required=true", "-c", "mcp_servers.memfold.startup_timeout_sec=60"]
        self.environment |= {"MCP_CONNECTION_NONBLOCKING": "false", "MCP_CONNECT_TIMEOUT_MS": "60000"}
        return []

    def settle_in(self, project):
        """Answer what both clients ask at their first start in a terminal."""
        answers = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
        answers["projects"] = {str(project): {"hasTrustDialogAccepted": True}}
        (self.home / ".claude.json").write_text(json.dumps(answers))
        config = self.home / ".codex/config.toml"
        trust = f'\n[projects.{json.dumps(str(project))}]\ntrust_level = "trusted"\n'
        config.write_text(f'model = "scripted"\ncheck_for_update_on_startup = false\n{config.read_text()}{trust}')

    def chat(self, client, text, *, cwd):
        """One session of one turn in the client's interactive mode. Returns the requests that it made, as JSON text."""
        before, mode = len(self.requests), ["--dangerously-bypass-hook-trust"] if client == "codex" else []
        with Terminal([self.require(client), *mode, text], cwd, self.environment) as terminal:
            terminal.wait_for("Noted.")
            terminal.enter("/exit")
            terminal.process.wait(120)
        return json.dumps(self.requests[before:], ensure_ascii=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        shutil.rmtree(self._folder)
