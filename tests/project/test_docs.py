"""The code in the docs runs, and the reference pages miss nothing."""

import re
import subprocess
import sys

import pytest
from support import ROOT, run
from support.sweeps import quick_first

import memfold
from memfold import cli
from memfold.projections import settings
from memfold.server import api

BLOCK = re.compile(r"(?<!-->\n)^```python\n(.*?)^```", re.S | re.M)
FILE = re.compile(r"^<!-- file: (\S+) -->\n```python\n(.*?)^```", re.S | re.M)
PRINTED = re.compile(r"^<!-- printed -->\n```text\n(.*?)^```", re.S | re.M)
PAGES = {path.name: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


@pytest.mark.parametrize("page", quick_first([name for name, text in PAGES.items() if BLOCK.search(text)], 2))
def test_the_code_on_a_page_runs_and_prints_what_the_page_shows(page, tmp_path):
    for name, code in (*FILE.findall(PAGES[page]), ("page.py", "\n".join(BLOCK.findall(PAGES[page])))):
        (tmp_path / name).write_text(code, "utf-8")
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    if shown := PRINTED.findall(PAGES[page]):
        assert done.stdout == "".join(shown)


def test_every_setting_name_and_command_is_documented():
    assert [name for name in settings.NAMES if f"`{name}`" not in PAGES["settings.md"]] == []
    methods = [name for kind in (memfold.Memory, memfold.Session) for name in vars(kind) if not name.startswith("_")]
    assert [name for name in (*memfold.__all__, *methods) if name not in PAGES["api.md"]] == []
    for command in cli.main.list_commands(None):
        flags = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", run(command, "--help").stdout, re.M)) - {"--help"}
        assert [word for word in (f"memfold {command}", *flags) if word not in PAGES["cli.md"]] == []


def test_every_route_is_documented():
    assert [route.path for route in api.router.routes if f" {route.path}`" not in PAGES["http.md"]] == []


def test_the_source_files_that_pages_name_exist():
    named = re.findall(r"`((?:engine|projections|replay|src)/[\w./]*)`", "".join(PAGES.values()))
    assert named and [path for path in named if not (ROOT / path).exists()] == []


def test_links_between_pages_lead_somewhere():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        assert [link for link in re.findall(r"\]\((?!http|#)([^)#]+)", text) if not (folder / link).exists()] == []


def test_links_to_sections_lead_to_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", PAGES[page], re.M)
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    for name, text in PAGES.items():
        links = re.findall(r"\]\((?:[./]*docs/|\.\./)?([\w-]+\.md)?#([^)]+)\)", text)
        assert [(name, page, anchor) for page, anchor in links if anchor not in anchors(page or name)] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest.*$", PAGES["README.md"], re.M)
    assert command in (ROOT / ".ci/run").read_text()
