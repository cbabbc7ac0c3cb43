"""A user's home with projects in it, and sessions there as Claude Code would run them."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from memfold.embedded.server import find_server

_PATIENT_HOOK = "from memfold.hooks import entry; entry.WAITS = dict.fromkeys(entry.WAITS, 120); entry.run()"
"""`memfold hook`, with time limits that a busy machine can keep."""


class Home:
    """Every process gets an environment that has nothing of the developer's."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True)
        self.store, self.state = self.path / ".local/share/memfold", self.path / ".local/state/memfold"
        self.environment = {"HOME": str(path), "PATH": f"{Path(find_server()).parent}:/usr/bin:/bin"}
        self.environment |= {n: os.environ[n] for n in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE") if n in os.environ}

    def project(self, name):
        (self.path / name / ".git").mkdir(parents=True, exist_ok=True)
        return self.path / name

    def run(self, *words, cwd=None, input="", code=0, **environment):
        done = subprocess.run(
            list(map(str, words)),
            cwd=cwd or self.path,
            env=self.environment | environment,
            input=input,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    def memfold(self, *words, **options):
        return self.run(sys.executable, "-m", "memfold", *words, **options)

    def close(self):
        self.memfold("stop", code=None)


class Chat:
    """One session, with a transcript as Claude Code writes it and the hooks that it runs."""

    def __init__(self, home, project):
        self.home, self.project, self.id = home, project, str(uuid4())
        self.transcript, self.last = home.path / ".claude/projects/any" / f"{self.id}.jsonl", None
        self.variables, self.fields, self.patient = {}, {}, True
        self.transcript.parent.mkdir(parents=True, exist_ok=True)

    def write(self, role, content):
        row = {"type": role, "uuid": str(uuid4()), "parentUuid": self.last, "sessionId": self.id}
        row |= {"cwd": str(self.project), "timestamp": datetime.now(UTC).isoformat()} | self.fields
        with self.transcript.open("a") as file:
            file.write(json.dumps(row | {"message": {"role": role, "content": content}}) + "\n")
        self.last = row["uuid"]
        return self.last

    def check_out(self, branch):
        (self.project / ".git/HEAD").write_text(f"ref: refs/heads/{branch}\n")
        self.fields |= {"gitBranch": branch}
        return self

    def fork(self):
        """As `claude --resume --fork-session` does: the rows keep their ids and times."""
        fork = Chat(self.home, self.project)
        fork.transcript.write_text(self.transcript.read_text().replace(self.id, fork.id))
        fork.last = self.last
        return fork

    def event(self, name, **fields):
        event = {"session_id": self.id, "transcript_path": str(self.transcript), "cwd": str(self.project)}
        return json.dumps(event | {"hook_event_name": name} | fields)

    def hook(self, name, **fields):
        """The text that it adds."""
        words = ["-c", _PATIENT_HOOK] if self.patient else ["-m", "memfold", "hook"]
        done = self.home.run(sys.executable, *words, input=self.event(name, **fields), **self.variables)
        assert not done.stderr
        if not done.stdout:
            return ""
        output = json.loads(done.stdout)["hookSpecificOutput"]
        assert output["hookEventName"] == name
        return output["additionalContext"]

    def turn(self, prompt, reply="Noted."):
        added = self.hook("UserPromptSubmit", prompt=prompt)
        self.write("user", prompt)
        self.write("assistant", reply)
        self.hook("Stop")
        return added
