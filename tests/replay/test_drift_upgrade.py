"""A fixture that another memfold made: what the upgrade changed is named, and what the user changed is not."""

import json
import shutil

import pytest
from support import ROOT, run, user

OLD_LINE = {"kind": "constraints", "text": "Keep up the great work!"}


def findings(folder):
    return json.loads(run("drift", folder, "--json", code=1).stdout)["reports"][0]["findings"]


def rewrite(folder, change):
    baseline = json.loads((path := folder / "baseline.json").read_text())
    change(baseline)
    path.write_text(json.dumps(baseline))


def append(path, text):
    path.write_text(f"{path.read_text().rstrip()}\n{text}\n")


@pytest.fixture
def differing(tmp_path):
    """It has no model, and its baseline has a line that this memfold does not find."""
    (folder := tmp_path / "case").mkdir()
    said = ["Never deploy on Fridays.", *(f"Please check order ORD-{n} and write to the depot." for n in range(30))]
    (folder / "events.jsonl").write_text("\n".join(json.dumps(user(text)) for text in said))
    run("drift", folder, "--update")
    rewrite(folder, lambda baseline: baseline["places"]["project"]["lines"].append(OLD_LINE))
    return folder


@pytest.fixture
def older(differing):
    rewrite(differing, lambda baseline: baseline.pop("made_by"))
    return differing


def test_a_released_fixture_names_the_upgrade_in_every_report(tmp_path):
    folder = shutil.copytree(ROOT / "fixtures/released/9c5d73e/_drift", tmp_path / "released")
    assert [(each["kind"], each["cause"]) for each in findings(folder)] == [("unrecorded", "upgrade")]
    printed = run("drift", folder, "--html", "report.html", code=1).output
    for text in (printed, (tmp_path / "report.html").read_text()):
        assert text.count("from the upgrade") >= 3 and "accept it with --live --update" in text


def test_a_changed_line_is_the_upgrades_until_it_is_accepted(older):
    assert [(each["before"], each["cause"]) for each in findings(older)] == [(OLD_LINE["text"], "upgrade")]
    assert "accept it with --update" in run("drift", older, code=1).output
    run("drift", older, "--update")
    assert "upgrade" not in run("drift", older).output.replace(str(older), "")


def test_with_the_same_memfold_nothing_is_the_upgrades(differing):
    assert [each.get("cause") for each in findings(differing)] == [None]


def test_an_older_fixture_with_no_difference_passes_in_silence(older):
    rewrite(older, lambda baseline: baseline["places"]["project"]["lines"].pop())
    assert json.loads(run("drift", older, "--json").stdout)["reports"][0]["notes"] == []


def test_the_users_setting_is_told_from_the_upgrade(older, monkeypatch):
    monkeypatch.setenv("MEMFOLD_CHUNK_TOKENS", "100")
    found = findings(older)
    assert [each["before"] for each in found if each.get("cause")] == [OLD_LINE["text"]]
    assert len(found) > 1


def test_an_expectation_is_the_upgrades_only_if_the_baseline_met_it(older):
    for text in (OLD_LINE["text"], "The parcel must be insured."):
        append(older / "expectations.toml", f'[[keep]]\ntext = "{text}"')
    unmet = {each["before"]: each.get("cause") for each in findings(older) if each["kind"] == "not kept"}
    assert unmet == {OLD_LINE["text"]: "upgrade", "The parcel must be insured.": None}
    assert "edit what you no longer expect" in run("drift", older, code=1).output


def test_with_other_events_nothing_is_put_down_to_the_upgrade(older):
    append(older / "events.jsonl", json.dumps(user("Never email the customer.")))
    assert not any(each.get("cause") for each in findings(older))
    assert "made by an earlier memfold" in run("drift", older, code=1).output
