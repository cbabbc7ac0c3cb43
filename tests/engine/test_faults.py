"""The fault driver, short: each kind of fault once. benchmarks/faults.py is the long run."""

import resource

import pytest
from support.faults import BehindSentinel, OneServer, ThreeMasters
from support.postgres_faults import SharedArchive

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="the full disk needs Linux's prlimit")


def test_the_history_holds_when_a_worker_is_killed(tmp_path):
    with OneServer(tmp_path, seed=1) as driver:
        found = driver.drive(1, kinds=["kill_worker"])
    assert (found.problems, found.lost, list(found.faults)) == ([], {}, ["kill_worker"])


@pytest.mark.slow
def test_the_history_holds_through_every_fault(tmp_path):
    with OneServer(tmp_path, seed=1) as driver:
        found = driver.drive(len(OneServer.FAULTS))
    assert found.problems == []
    assert set(found.faults) == set(OneServer.FAULTS)
    assert found.refusals
    assert found.lost
    assert set(found.lost) <= {"restart_with_data", "restart_without_data", "promote_replica", "corrupt_entry"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [OneServer, SharedArchive])
def test_all_are_back_soon_after_a_planned_failover_and_nothing_is_lost(tmp_path, kind):
    with kind(tmp_path, seed=1) as driver:
        found = driver.drive(2, kinds=["planned_failover"])
    assert (found.problems, found.lost) == ([], {})
    assert found.slowest_return


@pytest.mark.slow
def test_all_follow_sentinel_to_the_new_master(tmp_path):
    with BehindSentinel(tmp_path, seed=1) as driver:
        found = driver.drive(2, kinds=["sentinel_failover", "kill_master"])
    assert found.problems == []
    assert found.slowest_return


@pytest.mark.slow
def test_a_cluster_loses_nothing_to_migrations_and_restarts(tmp_path):
    kinds = ("migrate_slot", "migrate_slot", "restart_master", "pause_redis", "maxmemory_volatile_lru")
    with ThreeMasters(tmp_path, seed=1) as driver:
        found = driver.drive(len(kinds), kinds=kinds)
    assert (found.problems, found.lost) == ([], {})


@pytest.mark.slow
def test_three_workers_lose_nothing_of_an_archive_in_postgres(tmp_path):
    kinds = (*SharedArchive.OWN_FAULTS, "stale_worker", "kill_while_removing")
    with SharedArchive(tmp_path, seed=1) as driver:
        found = driver.drive(len(kinds), kinds=kinds)
    assert (found.problems, found.lost) == ([], {})
    assert all(found.changes.values())


@pytest.mark.slow
def test_the_driver_fails_without_the_epoch_check(tmp_path):
    with SharedArchive(tmp_path, seed=1, mutation="no_epoch_check") as driver:
        found = driver.drive(2, kinds=["delayed_write"])
    assert any("a removal was undone" in each for each in found.problems), found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mutation", "fault", "problem"),
    [
        ("no_compare_and_set", "stale_worker", "verify fails"),
        ("trim_before_archiving", "full_disk", "is lost, though Redis did not lose it"),
    ],
)
def test_the_driver_fails_without_a_safeguard(tmp_path, mutation, fault, problem):
    with OneServer(tmp_path, seed=1, mutation=mutation) as driver:
        found = driver.drive(1, kinds=[fault])
    assert any(problem in each for each in found.problems), found
