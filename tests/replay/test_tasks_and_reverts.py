"""The task that an import logs for a coding agent's session, and rewinds that a whole log shows."""

from support.transcripts import attached, claude, codex, item, said, whole, write

from memfold.client.operator import Operator
from memfold.replay.transcripts import following
from memfold.replay.transcripts.importer import Importer


def test_an_import_logs_the_branch_as_the_task_once_and_a_subagents_parent(memory, tmp_path):
    rows = [
        claude("1", None, "user", "Add coupons to the cart.", gitBranch="coupons"),
        claude("x", None, "user", "Find the cart's code.", gitBranch="coupons", isSidechain=True, agentId="a"),
        claude("2", "1", "assistant", "Added a coupon field.", gitBranch="coupons"),
        claude("3", "2", "user", "Rank the search by sales.", gitBranch="search"),
        claude("4", "3", "user", "Find the commit that broke it.", gitBranch="HEAD"),
    ]
    for added in (5, 0):
        importer = Importer(Operator(memory))
        importer.file(write(tmp_path / "s.jsonl", rows), "s")
        assert importer.report.added == added
    tasks = {id: [e.data for e in Operator(memory).read(id) if e.kind == "memfold.task"] for id in ("s", "s/a")}
    assert [each["task"] for each in tasks["s"]] == ["coupons", "search"]
    assert tasks["s/a"] == [{"task": None, "parent": "s"}]
    text = memory.briefing(task="coupons").text
    assert "Add coupons" in text and "Rank the search" not in text


def test_a_rewind_to_a_reply_passes_over_the_clients_own_rows(tmp_path):
    rows = [claude("1", None, "user", "Add paging."), claude("2", "1", "assistant", "Done.")]
    rows += [attached("3", "2", type="date"), claude("4", "3", "user", "Use MongoDB.")]
    rows += [claude("5", "4", "assistant", "Done."), claude("6", "2", "user", "Use SQLite.")]
    assert said(whole(write(tmp_path / "s.jsonl", rows))) == ["Add paging.", "Use SQLite."]


def test_a_codex_thread_is_what_its_last_rewind_kept(tmp_path):
    def rollout(day, name, base, *prompts):
        header = codex("session_meta", id="t", **({"history_base": base} if base else {}))
        path = tmp_path / f"sessions/2026/05/{day}/rollout-{name}.jsonl"
        cut = write(path, [header, item("user", prompts[0])]).stat().st_size
        write(path, [header, *(item("user", text) for text in prompts)])
        return path, {"thread_id": name.rpartition("_")[2], "end_byte_offset": cut}

    first, after_one = rollout("01", "t", None, "one", "two")
    second, after_three = rollout("02", "t_a", after_one, "three", "four")
    third, _ = rollout("02", "t_b", after_three, "five")
    found = [each for path in (first, second, third) for each in whole(path)]
    assert said(found) == ["one", "three", "five"] and len({each.draft.id for each in found}) == 3
    fourth, _ = rollout("03", "t_c", after_one | {"end_ordinal_exclusive": 2}, "six")
    assert said(each for path in (first, second, third, fourth) for each in whole(path)) == ["one", "six"]
    assert said(following.read_new(fourth).rewound) == ["two", "three", "four", "five"]
