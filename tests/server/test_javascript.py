"""The TypeScript example of the docs, with the real npm packages against a real server."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT
from support.serving import TOKENS, serving

from memfold import Memory

PACKAGES = ("ai@7", "@openai/agents@0.20", "zod@4", "tsx@4")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_both_sdks_log_their_own_messages_and_take_their_contexts(memory, url, tmp_path):
    (example,) = re.findall(r"^```ts\n(.*?)^```", (ROOT / "docs/http.md").read_text("utf-8"), re.S | re.M)
    (tmp_path / "example.ts").write_text(example)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    shutil.copy(Path(__file__).with_name("javascript_sdks.ts"), tmp_path)
    subprocess.run(
        ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", *PACKAGES], check=True, timeout=600
    )

    with serving(url, TOKENS) as http:
        environment = os.environ | {"MEMFOLD_URL": http.url, "MEMFOLD_TOKEN": TOKENS["acme"]}
        command = ["node_modules/.bin/tsx", "javascript_sdks.ts"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr

    for scope in ("ai", "agents"):
        with Memory(url, tenant="acme", scope=scope, timeout=20) as logged:
            logged.sync()
            assert any("Aurora" in hit.text for hit in logged.recall("vessel Aurora"))
            assert logged.recall("ponder") == []
            (failure,) = logged.attempts("timetable", failed=True)
            assert failure.arguments == {"to": "Atlantis"}
