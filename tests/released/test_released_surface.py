"""Code and clients that were written for a release go on working. Additions pass; removals and changes fail."""

import copy
import json
import subprocess
import sys
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import run, user
from support.model import completion

import memfold
from memfold import InvalidInput, Memory
from released import RELEASE, load, surface
from released.surface import breaks

RELEASED = load(RELEASE / "surface.json")
SETTINGS = RELEASED["settings"]


def test_python_names_and_signatures():
    assert breaks(RELEASED["python"], surface.python()) == []


def test_documented_attributes(memory):
    """Those that a class does not show until it has an instance."""
    session = memory.session("ticket")
    session.append(user("Hello"))
    assert (memory.tenant, memory.scope, session.id) == ("default", "default", "ticket")
    assert (session.context().omitted, session.context().omitted.by) == (0, None)
    session.record("decision", "Keep the old host for a week.")
    session.end()
    memory.sync()
    line = session.summary().lines[0]
    assert type(line).__match_args__[:3] == ("section", "text", "sources")
    assert isinstance(line.sources[0], memfold.Source)


def test_commands_and_flags():
    assert breaks(RELEASED["commands"], surface.commands()) == []


def test_what_commands_print_as_json(open_memory, model, url):
    assert breaks(RELEASED["printed"], surface.printed(open_memory(**surface.WORKER), url)) == []


def test_what_the_demo_prints_as_json():
    assert breaks(RELEASED["demonstrated"], surface.demonstrated()) == []


def test_routes_and_their_arguments(url):
    assert breaks(RELEASED["routes"], surface.routes(url)) == []


def test_what_routes_answer(open_memory, model, url):
    assert breaks(RELEASED["answered"], surface.answered(open_memory(**surface.WORKER), url)) == []


def test_memory_tools(memory):
    assert breaks(RELEASED["tools"], surface.tools(memory)) == []


def test_mcp_tools(url):
    assert breaks(RELEASED["mcp tools"], surface.mcp_tools(url)) == []


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {as_toml(each)}" for name, each in value.items()) + "}"
    return json.dumps(value)


def test_every_setting_is_taken_from_the_file(url):
    Path("memfold.toml").write_text("".join(f"{name} = {as_toml(each['sample'])}\n" for name, each in SETTINGS.items()))
    with warnings.catch_warnings(action="error"):
        Memory(url).close()


def test_every_setting_is_taken_from_its_variable(url, monkeypatch):
    for name, each in SETTINGS.items():
        sample, variable = each["sample"], f"MEMFOLD_{name.upper()}"
        if isinstance(sample, int | float | dict):  # A variable that is no longer read would accept this.
            monkeypatch.setenv(variable, "nonsense")
            with pytest.raises(InvalidInput):
                Memory(url)
        monkeypatch.setenv(variable, sample if isinstance(sample, str) else json.dumps(sample))
    with warnings.catch_warnings(action="error"):
        Memory(url).close()


def test_a_client_takes_its_settings_as_arguments(url):
    own = {name: each["sample"] for name, each in SETTINGS.items() if each["of the client"]}
    Memory(**own | {"store": url}).close()


def test_the_defaults_that_shape_views_are_unchanged(open_memory, url):
    """A fixture lists each such setting that is not at its default."""
    released = {name: each["default"] for name, each in SETTINGS.items() if each["shapes views"]}
    memory = open_memory(**released)
    memory.session("ticket").append(user("Hello"))
    memory.sync()
    run("export", "--fixture", "case", store=url)
    assert released.keys() & tomllib.loads(Path("case/settings.toml").read_text()).keys() == set()


def python(*words, cwd=None):
    done = subprocess.run([sys.executable, *words], cwd=cwd, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_code_on_each_released_page_runs(tmp_path):
    def run_page(page):
        (folder := tmp_path / page.stem).mkdir()
        return python(page, cwd=folder)

    with ThreadPoolExecutor(3) as pool:  # Most of their time goes to starting a store and waiting for it.
        assert len(list(pool.map(run_page, (RELEASE / "examples").glob("*.md.txt")))) == 6


def test_the_released_tool_loop_runs(memory, model, url, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    monkeypatch.setenv("MEMFOLD_STORE", url)
    model.answer = completion("It ships today.")
    assert "It ships today." in python(RELEASE / "examples" / "tool_loop.py.txt", "scripted", "ticket", "When?")
    assert len(memory.session("ticket").events()) == 3


def recall(query, limit=10, *, session=None): ...


@pytest.mark.parametrize(
    ("today", "broken"),
    [
        (lambda query, limit=10, kind=None, *, until=None, session=None: None, False),
        (lambda query="", limit=10, *, session=None: None, False),
        (lambda text, limit=10, *, session=None: None, True),
        (lambda query, limit=5, *, session=None: None, True),
        (lambda query, limit, *, session=None: None, True),
        (lambda query, kind=None, limit=10, *, session=None: None, True),
        (lambda query, *, limit=10, session=None: None, True),
        (lambda query, limit=10: None, True),
        (lambda query, limit=10, *, tenant, session=None: None, True),
    ],
    ids=["added", "optional", "renamed", "default", "required", "moved", "keyword", "removed", "added and required"],
)
def test_the_check_tells_an_addition_from_a_change_in_a_signature(today, broken):
    assert bool(breaks(surface.signature(recall), surface.signature(today))) == broken


@pytest.mark.parametrize(
    ("path", "value", "broken"),
    [
        (("python", "Fact", "fields", "pinned"), 14, False),
        (("python", "Fact", "fields", "key"), 4, True),
        (("python", "NotFound", "bases"), ["MemfoldError"], True),
        (("commands", "forget", "options", "--dry-run"), {"values": 0}, False),
        (("commands", "forget", "options"), {}, True),
        (("commands", "facts", "options", "--kind", "choices"), ["fact"], True),
        (("routes", "POST /v1/recall", "body", "fields", "limit", "maximum"), 5000, False),
        (("routes", "POST /v1/recall", "body", "fields", "limit", "maximum"), 100, True),
        (("routes", "POST /v1/recall", "body", "required"), ["query", "scope"], True),
        (("printed", "verify", "$.events"), ["str"], True),
        (("tools", "recall", "fields"), {}, True),
    ],
)
def test_the_check_tells_an_addition_from_a_change_elsewhere(path, value, broken):
    place = today = copy.deepcopy(RELEASED)
    for name in path[:-1]:
        place = place[name]
    place[path[-1]] = value
    assert bool(breaks(RELEASED[path[0]], today[path[0]])) == broken
