"""The code in the docs runs, and the reference pages miss nothing."""

import inspect
import re
import subprocess
import sys

import pytest
from support import ROOT
from support.sweeps import quick_first

import memfold
from memfold import cli
from memfold.projections import settings
from memfold.server import api

BLOCK = re.compile(r"(?<!-->\n)^```python\n(.*?)^```", re.S | re.M)
FILE = re.compile(r"^<!-- file: (\S+) -->\n```python\n(.*?)^```", re.S | re.M)
PRINTED = re.compile(r"^<!-- printed -->\n```text\n(.*?)^```", re.S | re.M)
COMMON_OPTIONS = {"--store", "--tenant", "--scope", "--json"}
PAGES = {path.name: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


@pytest.mark.parametrize("page", quick_first([name for name, text in PAGES.items() if BLOCK.search(text)], 2))
def test_the_code_on_a_page_runs_and_prints_what_the_page_shows(page, tmp_path):
    for name, code in (*FILE.findall(PAGES[page]), ("page.py", "\n".join(BLOCK.findall(PAGES[page])))):
        (tmp_path / name).write_text(code, "utf-8")
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    if shown := PRINTED.findall(PAGES[page]):
        assert done.stdout == "".join(shown)


def rows(page):
    """Each row of the page's tables: the names in its first cell, and all its text."""
    found = re.findall(r"^\|(.*?)\|.*", PAGES[page], re.M), re.findall(r"^\|.*", PAGES[page], re.M)
    return [(re.findall(r"`([^`]+)`", first), whole) for first, whole in zip(*found, strict=True)]


def test_every_setting_has_a_row():
    assert set(settings.NAMES) - {name for names, _ in rows("settings.md") for name in names} == set()


def test_every_public_name_is_in_the_reference_and_each_method_with_its_parameters():
    assert [name for name in memfold.__all__ if not re.search(rf"`{name}[`(]", PAGES["api.md"])] == []
    shown = {
        (name, tuple(re.findall(r"(?:^|, )\**(\w+)", arguments)))
        for names, _ in rows("api.md")
        for name, arguments in (re.fullmatch(r"(\w+)\(?(.*?)\)?", each).groups() for each in names)
    }
    for kind in (memfold.Memory, memfold.Session):
        for name in (name for name in dir(kind) if not name.startswith("_")):
            member = getattr(kind, name)
            assert (name, tuple(inspect.signature(member).parameters)[1:] if callable(member) else ()) in shown


@pytest.mark.parametrize("command", cli.main.list_commands(None))
def test_a_commands_row_has_exactly_its_options(command):
    (row,) = [whole for names, whole in rows("cli.md") if ["memfold", command] in [each.split()[:2] for each in names]]
    options = [each for each in cli.main.get_command(None, command).params if not getattr(each, "hidden", False)]
    flags = {flag for each in options for flag in each.opts if flag.startswith("--")}
    flags |= {flag for each in options for flag in each.secondary_opts if not flag.startswith("--no-")}
    listed = set(re.findall(r"`(--[\w-]*\w)[` ]", row.split(" | ", 2)[2]))
    assert listed == flags - COMMON_OPTIONS


def test_the_routes_are_those_in_the_table():
    listed = {name for names, _ in rows("http.md") for name in names if " /v1/" in name}
    assert listed == {f"{min(route.methods)} {route.path}" for route in api.router.routes}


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
