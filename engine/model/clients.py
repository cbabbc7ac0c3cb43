"""A coding agent's client as the model, so that the user's sign-in serves in place of a key.

It is shown logged text, which anyone may have written. So it gets no tools and no way to pull a file into the prompt.
It runs no hooks, since memfold's own would log the call, and it saves no transcript, which erasure could not reach.
"""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

from memfold.engine.model.endpoint import of_status
from memfold.engine.model.habits import Habits
from memfold.engine.model.reply import object_in
from memfold.engine.model.request import Failed, ModelError, Overflow, Paused, Rejected, Request
from memfold.engine.tokens import estimate

_HABITS = Habits(schema_in_prompt=True, reasoning_room=8000)
"""Claude Code would enforce a schema through a tool. Both clients' models reason."""
_OWN_PROMPT = 1000
"""Tokens that are reserved for what a client adds to the request."""
_OF_A_SESSION = frozenset(
    {"CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SSE_PORT", "CLAUDE_ENV_FILE"}
    | {"CLAUDE_PROJECT_DIR", "CODEX_THREAD_ID"}
)
"""A worker that a hook started has these, and they would tie the call to that hook's session."""
_FOR_A_PERSON = 60
_FOR_A_PLAN = 900
"""Seconds to pause for what someone must mend, and for a subscription's limit, which lasts hours."""

Usage = tuple[int, int]


class Client:
    """`model` is the client's name for one, or empty for the one that it is set to."""

    program: ClassVar[str]

    def __init__(self, model: str, timeout: float) -> None:
        self._choice, self._timeout = [f"--model={model}"] if model else [], timeout

    def most_tokens(self, request: Request) -> int:
        return _HABITS.prompted(request).input_tokens + _OWN_PROMPT + _HABITS.output_limit(request)

    def learnt(self) -> list[str]:
        return []

    def complete(self, request: Request) -> tuple[str, Usage]:
        request = _HABITS.prompted(request)
        instructions, *rest = (message["content"] for message in request.messages)
        if not rest:
            instructions, rest = "Do as the user asks.", [instructions]
        # An empty folder, so that no project's settings or instructions apply.
        with TemporaryDirectory(prefix="memfold-model-") as folder:
            text, (read, written) = self._ask(
                Path(folder), instructions, "\n\n".join(rest), _HABITS.output_limit(request)
            )
        usage = (read or request.input_tokens, written or estimate(text))
        if not text.strip():
            error = Rejected("empty")
            error.usage = usage
            raise error
        return object_in(text.strip()), usage

    def _ask(self, folder: Path, instructions: str, prompt: str, limit: int) -> tuple[str, Usage]:
        raise NotImplementedError

    def _run(self, folder: Path, words: list[str], prompt: str = "", **variables: str) -> list[Any]:
        """The JSON values that it printed. The prompt goes by stdin, where other users' `ps` does not show it."""
        if not (program := shutil.which(self.program)):
            raise Paused(f"the client `{self.program}` is not on the worker's PATH", wait=_FOR_A_PERSON)
        environment = {name: value for name, value in os.environ.items() if name not in _OF_A_SESSION} | variables
        with subprocess.Popen(
            [program, *words],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                printed, complaint = process.communicate(prompt, self._timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)  # The program on PATH is often only a launcher.
                raise Failed("timed out") from None
        with suppress(ValueError):
            return [json.loads(printed)]
        values = []
        for line in printed.split("\n"):
            with suppress(ValueError):
                values.append(json.loads(line))
        if not values:
            last_words = " ".join(complaint.strip().splitlines()[-3:])
            raise Paused(f"the client `{self.program}` did not run", last_words, _FOR_A_PERSON)
        return values

    def _failure(self, said: str, status: int | None) -> ModelError:
        """A client tells most failures in words alone."""
        lowered = said.lower()
        if status == 401 or re.search(r"not logged in|/login|(log|sign) in again", lowered):
            return Paused(f"the client `{self.program}` is not signed in", wait=_FOR_A_PERSON)
        if re.search(r"usage limit|hit your .{0,20}limit|quota exceeded", lowered):
            return Paused(f"the client `{self.program}` has reached its plan's limit", wait=_FOR_A_PLAN)
        if re.search(r"prompt is too long|context window|context_length_exceeded", lowered):
            return Overflow("too long for the model")
        if status:
            return of_status(status, said, 0)
        if re.search(r"connect|sending request|high demand|overloaded|at capacity", lowered):
            return Paused(f"the client `{self.program}` cannot reach its provider")
        return Failed(f"the client `{self.program}` failed", said)


class ClaudeCode(Client):
    program = "claude"

    def _ask(self, folder: Path, instructions: str, prompt: str, limit: int) -> tuple[str, Usage]:
        (folder / "instructions").write_text(instructions, encoding="utf-8")
        # Not --bare, which leaves out the sign-in too.
        words = ["--print", "--safe-mode", "--tools=", "--strict-mcp-config", "--disable-slash-commands"]
        words += ['--settings={"disableAllHooks":true}', "--no-session-persistence", "--max-turns=1", "--effort=low"]
        words += ["--system-prompt-file=instructions", "--output-format=stream-json", "--verbose", *self._choice]
        events = self._run(
            folder,
            words,
            f"\n{prompt}" if prompt.startswith("/") else prompt,
            CLAUDE_CODE_DISABLE_ATTACHMENTS="1",  # Else "@path" in the prompt is replaced by that file, tools or not.
            CLAUDE_CODE_MAX_OUTPUT_TOKENS=str(limit),
            CLAUDE_CODE_MAX_RETRIES="1",  # It may have to renew its sign-in. Further tries are the worker's.
        )
        result = _last(events, "result")
        if result.get("is_error") or "result" not in result:
            raise self._failure(str(result.get("result") or result.get("errors", "")), result.get("api_error_status"))
        usage = result.get("usage", {})
        read = sum(usage.get(f"{part}input_tokens") or 0 for part in ("", "cache_creation_", "cache_read_"))
        return result["result"], (read, usage.get("output_tokens", 0))


_CODEX_FEATURES = (
    *("hooks", "plugins", "apps", "memories", "goals", "shell_snapshot", "unbounded_connection_retries"),
    *("shell_tool", "unified_exec", "code_mode", "code_mode_only", "view_image", "image_generation", "artifact"),
    *("browser_use", "computer_use", "standalone_web_search", "sleep_tool", "tool_suggest", "skill_search"),
    *("multi_agent", "multi_agent_v2", "agent_message_board", "request_permissions_tool", "token_budget"),
    *("send_message_to_user_async", "context_management", "current_time_reminder", "deferred_executor"),
)
_CODEX_SETTINGS = {f"features.{name}": False for name in _CODEX_FEATURES} | {
    "notify": [],
    "web_search": "disabled",
    "agents.enabled": False,
    "tools.update_plan.enabled": False,
    "tools.experimental_request_user_input.enabled": False,
    "skills.include_instructions": False,
    "include_environment_context": False,
    "include_permissions_instructions": False,
    "project_doc_max_bytes": 0,
    "history.persistence": "none",
    "analytics.enabled": False,
    "model_reasoning_effort": "low",
}
_MODEL_WITHOUT_TOOLS: dict[str, Any] = {
    "tool_mode": None,
    "shell_type": "disabled",
    "apply_patch_tool_type": None,
    "multi_agent_version": None,
    "supports_search_tool": False,
    "experimental_supported_tools": [],
}
_SKILL_MENTION = re.compile(r"\$(?=[\w:-])(?!\d+[kmKM]?(?![\w:-]))")
_JOINED = "$\u2060"
"""Codex adds a skill's file for "$name", unless an invisible joiner parts the two. A sum such as $25 gets none."""


class Codex(Client):
    """It has no one switch for tools: they come from its features, its MCP servers and its catalogue of models."""

    program = "codex"

    def _ask(self, folder: Path, instructions: str, prompt: str, limit: int) -> tuple[str, Usage]:
        (folder / "instructions").write_text("Follow the developer's instructions.")  # In place of the coding agent's.
        catalogue = self._run(folder, ["debug", "models"])[0]
        models = [model | _MODEL_WITHOUT_TOOLS for model in catalogue["models"]]
        (folder / "models.json").write_text(json.dumps(catalogue | {"models": models}))
        settings = _CODEX_SETTINGS | {
            "model_catalog_json": str(folder / "models.json"),
            "model_instructions_file": str(folder / "instructions"),
            "developer_instructions": instructions,
        }
        options = [f"--config={name}={_toml(value)}" for name, value in settings.items()]
        servers = self._run(folder, ["mcp", "list", "--json", *options])[0]
        off = ",".join(f"{_toml(server['name'])}={{enabled=false}}" for server in servers)
        words = ["exec", "--json", "--ephemeral", "--skip-git-repo-check", "--sandbox=read-only", *self._choice]
        words += [*options, f"--config=mcp_servers={{{off}}}", "-"]
        events = self._run(folder, words, _SKILL_MENTION.sub(_JOINED, prompt))
        if not (completed := _last(events, "turn.completed")):
            said = str(_last(events, "turn.failed").get("error", {}).get("message", ""))
            status = re.search(r"\bstatus:? ([45]\d\d)\b", said)
            raise self._failure(said, int(status[1]) if status else None)
        message = _last([event.get("item") for event in events], "agent_message")
        usage = completed.get("usage", {})
        text = message.get("text", "").replace(_JOINED, "$").replace("$\\u2060", "$")
        return text, (usage.get("input_tokens", 0), usage.get("output_tokens", 0))


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _last(events: list[Any], kind: str) -> dict[str, Any]:
    return next((each for each in reversed(events) if isinstance(each, dict) and each.get("type") == kind), {})


CLIENTS: dict[str, type[Client]] = {"claude-code": ClaudeCode, "codex": Codex}
