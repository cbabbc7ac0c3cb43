"""Runs a real coding agent against a scripted model on loopback, and prints the requests that the model got.

    python scripted_agent.py CLIENT TOOL PROGRAM WORD...

The model answers "Noted.", after one call of TOOL unless that is empty.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4


def _anthropic(call):
    block = {"type": "tool_use", "id": "toolu_1", "name": call, "input": {}} if call else {"type": "text", "text": ""}
    delta = {"type": "input_json_delta", "partial_json": "{}"} if call else {"type": "text_delta", "text": "Noted."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    opening = {"id": uuid4().hex, "type": "message", "role": "assistant", "model": "x", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(call):
    item = {"type": "message", "role": "assistant", "id": "m", "content": [{"type": "output_text", "text": "Noted."}]}
    if call:
        namespace, _, name = call.rpartition("__")
        item = {"type": "function_call", "call_id": "c1", "namespace": namespace, "name": name, "arguments": "{}"}
    return [
        {"type": "response.created", "response": {"id": "r"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r"}},
    ]


class _Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        call = self.server.calls.pop() if request.get("tools") and self.server.calls else ""
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in _anthropic(call) if "messages" in self.path else _responses(call):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


def main(client, call, program, *words):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Endpoint)
    server.requests, server.calls, url = [], [call], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # Whatever else a client tries to reach ends at the endpoint, which refuses it.
    environment = os.environ | {"HTTPS_PROXY": url, "HTTP_PROXY": url, "NO_PROXY": "127.0.0.1"}
    if client == "codex":
        own = ["exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust", "-m", "scripted"]
        own += ["-c", f'model_providers.scripted={{name="scripted",base_url="{url}",wire_api="responses"}}']
        own += ["-c", 'model_provider="scripted"']
        own += ["-c", 'mcp_servers.memfold.env_vars=["PYTHONPATH","PYTHONDONTWRITEBYTECODE"]']
        own += ["-c", "mcp_servers.memfold.required=true", "-c", "mcp_servers.memfold.startup_timeout_sec=60"]
    else:
        own = ["--allowedTools", "mcp__memfold", "-p"]
        environment |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}
        environment |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        # By default it starts the first turn without a server that is slow to come up.
        environment |= {"MCP_CONNECTION_NONBLOCKING": "false", "MCP_CONNECT_TIMEOUT_MS": "60000"}
    subprocess.run([program, *own, *words], env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True)
    print(json.dumps(server.requests))


if __name__ == "__main__":
    main(*sys.argv[1:])
