import json
from contextlib import ExitStack

import pytest
from support import RunningWorker, eventually, run, user
from support.canary import CANARY, in_files
from support.processes import Cluster
from support.shards import on_each_shard

from memfold import Memory


@pytest.mark.slow
def test_quotas_erasure_doctor_and_backup_span_workers_and_nodes(tmp_path):
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster("--appendonly", "yes"))
        for number in range(2):
            settings = {"shards": 2, "quota": {"facts": 6}, "rewrite_aof": True}
            stack.callback(RunningWorker(cluster.url, tmp_path / str(number), numbers=[number], **settings).stop)
        memory = stack.enter_context(Memory(cluster.url, timeout=20))
        scopes = on_each_shard(memory)
        for scope in scopes:
            scope.session("s").append(user(f"Look up {CANARY}."))
            for number in range(5):
                scope.remember(f"Dock {number} takes pallets.", importance=number / 10)
        memory.sync()
        eventually(lambda: sum(len(scope.facts()) for scope in scopes) <= 6)
        left = [sorted(fact.importance for fact in scope.facts()) for scope in scopes]
        assert sum(map(len, left)) >= 5  # Each worker rounds its share up.
        assert all(each == [0, 0.1, 0.2, 0.3, 0.4][-len(each) :] for each in left)

        findings = json.loads(run("doctor", "--json", store=cluster.url).stdout)["findings"]
        assert [each["level"] for each in findings if each["check"] == "persistence"] == ["ok"] * 3
        assert json.loads(run("backup", "copy", "--json", store=cluster.url).stdout)["events"] == 2

        def traces():
            folders = [tmp_path / "0", tmp_path / "1", *(node.folder for node in cluster.nodes)]
            return {name for folder in folders for name in in_files(folder)}

        assert any("aof" in name for name in traces())
        assert "aof" in memory.forget(tenant=True).checked
        assert not traces()
