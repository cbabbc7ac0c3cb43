import json
from pathlib import Path

import pytest
from support import run

from memfold import Memory

ENDED_RULE = "Always ask me before you restart a staging server."


def test_the_demo_shows_what_it_claims_and_ignores_the_users_settings(model, monkeypatch, tmp_path):
    monkeypatch.setenv("MEMFOLD_MODEL", "some-model")
    monkeypatch.setenv("MEMFOLD_STORE", str(tmp_path / "own"))
    Path("memfold.toml").write_text('embedding_model = "some-model"\nstream_events = 100000\n')
    report = json.loads(run("demo", "--json", store=tmp_path / "demo").stdout)

    early, last = report["samples"][3], report["samples"][-1]
    assert last["history_bytes"] > 4.5 * early["history_bytes"]
    assert last["redis_bytes"] < 1.2 * early["redis_bytes"] < last["history_bytes"]
    assert report["context"]["tokens"] <= 2000 < last["history_tokens"] / 50
    assert "Never write to the MySQL primary" in json.dumps(report["context"]["messages"])
    assert len(report["week"]["children"]) == 5
    assert [bool(fact["replaced_by"]) for fact in report["facts"]] == [True, False]
    assert "port 6432" in report["recalled"][0]["text"]
    assert [rule["text"] for rule in report["rules"] if rule["valid_to"]] == [ENDED_RULE]
    told = report["next_context"]["messages"][0]["content"]
    assert "Never write to the MySQL primary" in told and "port 6432" in told
    assert ENDED_RULE not in told and "port 5432" not in told
    assert "build the indexes before the freeze" in told
    assert "command not found" in report["warning"] and "docker compose exec tools psql" in report["warning"]
    assert report["rebuilt_events"] >= last["events"] and not report["differences"]
    assert report["drift"] == ["ok", "drift"]
    assert not model.requests and not model.embedded
    assert sorted(path.name for path in tmp_path.iterdir()) == ["demo", "memfold.toml"]


@pytest.mark.slow
def test_the_demo_leaves_a_store_in_use_alone(tmp_path):
    with Memory(tmp_path / "my store") as memory:
        memory.remember("This store is mine")
    shown = run("demo", store=tmp_path / "my store").stdout
    assert "gives the same rows" in shown
    assert f"Mon  {ENDED_RULE}  (ended on Thursday)\n  Thu  You no longer need to ask me" in shown
    assert "- Get finance to sign off the totals" in shown.partition("What a new session is told")[2]
    assert shown.endswith(f"memfold serve --store '{tmp_path / 'my store-2'}'\n")
    with Memory(tmp_path / "my store") as memory:
        assert [fact.text for fact in memory.facts()] == ["This store is mine"]
        assert not memory.sessions()


def test_the_demo_refuses_a_url(url):
    assert "must be a folder" in run("demo", store=url, code=2).stderr
