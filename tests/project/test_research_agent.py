"""The example of an agent that works for days, as its own process."""

import subprocess
import sys

from support import ROOT


def test_the_last_day_knows_what_the_others_found_and_tried(url, memory):
    words = [sys.executable, ROOT / "examples/research_agent.py", url]
    days, _, prompt = subprocess.check_output(words, text=True, timeout=120).partition("from this prompt:")
    assert days.count("Fetched https://birch.example/pricing") == 1 and "Skipped" in days
    for line in ("$59 a month. [https://alder.example/pricing]", "$35", "$72", "Never sign up", "404"):
        assert line in prompt
    assert prompt.count("$59") == 1
    assert "$49" not in prompt and "write any files" not in prompt and "Check Birch" not in prompt
