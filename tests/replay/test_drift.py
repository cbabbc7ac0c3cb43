import json
import runpy
import shutil
import subprocess
import sys

import pytest
from support import ROOT, conversation, drift_report, run, user
from support.model import Raw

from memfold.replay.drift import fixture

FIXTURES = ROOT / "fixtures"
STORIES = runpy.run_path(str(FIXTURES / "regenerate.py"))["stories"]()
DECISION = "The customer takes the black model instead of the steel one."


@pytest.fixture
def case(tmp_path):
    return shutil.copytree(FIXTURES / "customer-support", tmp_path / "case")


@pytest.fixture
def live(model, monkeypatch):
    """Sets how the model tells the story of `case`."""
    monkeypatch.setenv("MEMFOLD_MODEL", "another")

    def behave(**manner):
        model.answer = lambda request: STORIES["customer-support"].reply(request, **manner)

    behave()
    return behave


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.mark.parametrize("name", STORIES)
def test_the_projects_fixtures_pass(name):
    """After a change to a prompt or a summariser, run `python fixtures/regenerate.py` and review the diff."""
    retention = drift_report(FIXTURES / name)["retention"][0]
    assert len(retention["steps"]) >= 4
    assert retention["shares"][-1] == 1


def test_the_fixture_that_must_fail_fails_and_names_the_step():
    output = run("drift", FIXTURES / "_must-fail", code=1).output
    assert DECISION in output
    assert "vanished at step" in output
    assert FIXTURES / "_must-fail" not in fixture.find([FIXTURES])


def test_a_changed_prompt_fails_with_a_diff_and_is_not_accepted_unanswered(case, monkeypatch):
    monkeypatch.setenv("MEMFOLD_CHUNK_PROMPT", "Be brief.")
    for extra in ((), ("--update",)):
        output = run("drift", case, *extra, code=1).output
        assert "+Be brief." in output
        assert "-You keep" in output


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ceilings", "{ project = 100 }"),
        ("chunk_tokens", "100"),
        ("chunk_tokens", "16000"),  # The default, which the fixture does not have.
        ("model", '"another"'),
        ("model", '""'),
    ],
)
def test_the_users_configuration_is_what_is_checked(case, tmp_path, name, value):
    (tmp_path / "memfold.toml").write_text(f"{name} = {value}")
    assert f"Your configuration replaces the fixture's {name}." in drift_report(case, code=1)["notes"]


@pytest.mark.slow
def test_variables_count_too_and_so_does_the_plugin(case, monkeypatch):
    monkeypatch.setenv("MEMFOLD_CEILINGS", '{"project": 100}')
    assert "--live" in run("drift", case, code=1).output
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", case], capture_output=True, text=True, check=False)
    assert "1 failed" in done.stdout and "the fixture's ceilings" in done.stdout


def test_a_configuration_that_agrees_passes_and_what_is_not_applied_is_named(case, tmp_path):
    (tmp_path / "memfold.toml").write_text('chunk_tokens = 200\nmodel = "scripted"\ntimeout = 9\nretention_days = 1')
    assert drift_report(case)["notes"] == ["A replay does not apply your retention_days."]


def test_the_users_projections_are_replayed_and_an_update_keeps_them(case, tmp_path, monkeypatch):
    (tmp_path / "kinds.py").write_text(
        "from memfold import Projection\n"
        "class Kinds(Projection):\n"
        "    name, schema = 'kinds', 'CREATE TABLE kinds (scope_id INTEGER, kind TEXT, UNIQUE (scope_id, kind))'\n"
        "    def apply(self, fold, event):\n"
        "        fold.db.run('REPLACE INTO kinds VALUES (?, ?)', (fold.scope_id, event.kind))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MEMFOLD_PROJECTIONS", "kinds:Kinds")
    run("drift", case, code=1)
    run("drift", case, "--update")
    assert fixture.load(case).log.projections == ("kinds:Kinds",)


def test_update_accepts_a_new_baseline(case):
    edit(case / "baseline.json", "14 days", "41 days")
    assert "changed" in {finding["kind"] for finding in drift_report(case, code=1)["findings"]}
    run("drift", case, "--update")
    assert fixture.load(case).baseline.places == fixture.load(FIXTURES / "customer-support").baseline.places


@pytest.mark.parametrize(
    ("addition", "kind"),
    [
        ('[[keep]]\ntext = "The parcel must be insured."', "not kept"),
        ('[[keep]]\ntext = "Phone the customer."', "not kept"),
        ('[[never]]\ntext = "RMA-7741"\nin = ["session"]', "forbidden"),
    ],
)
def test_an_edited_expectation_is_checked(case, addition, kind):
    with (case / "expectations.toml").open("a") as file:
        file.write(addition)
    assert [finding["kind"] for finding in drift_report(case, code=1)["findings"]] == [kind]


def test_a_ceiling_is_checked(case):
    edit(case / "expectations.toml", "project = 700", "project = 20")
    assert [finding["kind"] for finding in drift_report(case, code=1)["findings"]] == ["over ceiling"]


@pytest.mark.parametrize("name", fixture.FILES)
@pytest.mark.parametrize("harm", ["missing", "empty", "damaged", "newer"])
def test_a_bad_file_is_an_error_that_names_it(case, name, harm):
    text = (path := case / name).read_text()
    newer = text.replace('"memfold": 1', '"memfold": 2').replace('"format": 1', '"format": 2')
    texts = {"empty": "", "damaged": text[:50] + "\n{[", "newer": newer.replace("format = 1", "format = 2")}
    path.unlink() if harm == "missing" else path.write_text(texts[harm])
    assert str(path) in drift_report(case.parent, code=1)["error"]


def test_a_folder_with_no_fixture_is_an_error(tmp_path):
    assert "no fixture" in run("drift", tmp_path, code=1).output
    assert "does not exist" in run("drift", tmp_path / "gone", code=1).output


def test_files_as_windows_saves_them_pass(case):
    for name in fixture.FILES:
        (case / name).write_text((case / name).read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    run("drift", case)


def test_rewording_alone_passes_live(case, live, model):
    live(word=lambda note: note.text if note.held_out else note.reworded)
    assert drift_report(case, "--live")["calls"] == len(model.requests) > 0


def test_a_forgetful_model_is_drift_and_one_bad_run_is_noise(case, live, model):
    live(forget=DECISION)
    found = drift_report(case, "--live", code=1)
    assert {(f["before"], f["runs"]) for f in found["findings"] if f["kind"] == "not kept"} == {(DECISION, 3)}
    model.script = [model.answer] * (found["calls"] // 3)
    live()
    assert {finding["weight"] for finding in drift_report(case, "--live")["findings"]} - {"minor"} == {"noise"}


def test_a_live_update_is_replayed_offline(case, live, model, monkeypatch):
    monkeypatch.setenv("MEMFOLD_CHUNK_PROMPT", 'Be "brief".\nCite.')
    run("drift", case, "--live", "--update")
    calls = len(model.requests)
    monkeypatch.delenv("MEMFOLD_CHUNK_PROMPT")
    run("drift", case)
    assert len(model.requests) == calls


def test_the_call_budget_and_an_outage_are_errors(case, live, model):
    assert "--max-calls" in drift_report(case, "--live", "--max-calls", 2, code=1)["error"]
    assert not model.requests
    model.answer = Raw(401, {"error": {"message": "no"}})
    assert "401" in drift_report(case, "--live", code=1)["error"]


def test_an_export_replays_with_no_call_and_no_secret(open_memory, model, url, tmp_path):
    memory, secret = open_memory(model="m", chunk_tokens=600), "ghp_" + "a1B2" * 9
    session = memory.session("s")
    session.extend([user(f"Never deploy on <b>Fridays</b>. The token is {secret}"), *conversation(20)])
    session.end()
    memory.remember("The port is 5432", key="port")
    memory.remember("The port is 5433", key="port")
    memory.sync()
    calls, folder = len(model.requests), tmp_path / "made"
    made = json.loads(run("export", "--fixture", folder, "--json", store=url).stdout)
    assert (made["answers"], made["unanswered"]) == (calls, 0)
    assert not any(secret in path.read_text() for path in folder.iterdir())
    loaded = fixture.load(folder)
    assert [s.text for s in loaded.baseline.places["session s"].lines] == [s.text for s in session.summary().lines]
    assert [each.text for each in loaded.expectations.never] == ["The port is 5432"]
    assert any("Fridays" in each.text for each in loaded.expectations.keep)
    run("drift", folder, "--html", "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<polyline" in page and "&lt;b&gt;Fridays" in page and "<b>Fridays" not in page
    run("export", "--fixture", "one", "--session", "s", store=url)
    run("drift", "one")
    assert len(model.requests) == calls
    assert "exists" in run("export", "--fixture", folder, store=url, code=1).output


def test_the_plugin_collects_fixtures_and_gives_a_store(case, tmp_path):
    for name in ("forgetful", "_skipped"):
        shutil.copytree(FIXTURES / "_must-fail", tmp_path / name)
    (tmp_path / "a_test.py").write_text(
        "import sys\n"
        "def test_unused(): assert 'memfold' not in sys.modules\n"
        "def test_store(memory): memory.remember('The port is 1'); memory.sync(); assert len(memory.facts()) == 1\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", "_temp"]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert "1 failed, 3 passed" in output
    assert DECISION in output


def test_an_expectation_about_a_summary_that_does_not_exist_fails(case):
    with (case / "expectations.toml").open("a") as file:
        file.write('\n[[never]]\ntext = "anything"\nin = ["session typo"]\n')
    assert "check nothing" in str(drift_report(case, code=1)["findings"])
