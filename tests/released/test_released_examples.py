"""The programs in the last release's docs go on working."""

import shutil
import subprocess
import sys

import pytest
from support.model import completion

from released import LATEST

EXAMPLES = LATEST / "examples"


def python(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(path.parent.name for path in EXAMPLES.glob("*/page.py.txt")))
def test_the_code_on_a_released_page_runs(page, tmp_path):
    for path in (EXAMPLES / page).iterdir():
        shutil.copyfile(path, tmp_path / path.stem)
    python("page.py")


def test_the_released_tool_loop_runs(memory, model, url, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    monkeypatch.setenv("MEMFOLD_STORE", url)
    model.answer = completion("It ships today.")
    assert "It ships today." in python(EXAMPLES / "tool_loop.py.txt", "scripted", "ticket", "When?")
    assert len(memory.session("ticket").events()) == 3
