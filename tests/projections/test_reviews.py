"""A review's open points, and the work on a main branch, as a task's next session is told them."""

import pytest
from support import assistant, user

POINTS = ["The coupon total can go negative", "Expiry ignores time zones"]
REPORTS = {
    "under headings": "## Strengths\n- Clear names\n\n## Issues\n- {}\n  - See `cart.py`\n- {}",
    "in a table": "### Problems\n| # | What |\n|---|---|\n| 1 | **{}** |\n| 2 | {} |\n\n### What's good\n- Clear names",
    "as sections": "## Findings\n### 1. {}\n- Clear names would help\n### 2. {}\n```\n- Clear names\n```",
    "numbered": "I read it all.\r\n\r\n1. {}\r\n2. {}\r\n3. Clear names: already fixed",
    "after a lead-in": "Fixed:\n- Names\n\nI'll mend the open one:\n1. Typos\n\nStill open:\n- {}\n- {}",
}


def say(memory, session, task, asked, answer, at=None):
    memory.session(session, task=task).extend([user(asked), assistant(answer)], at=at)


def points(memory, task="coupons"):
    return [line.text for line in memory.briefing(task=task).lines if line.section == "points"]


@pytest.mark.parametrize("report", REPORTS.values(), ids=REPORTS)
def test_a_reviews_points_are_handed_to_its_task_alone(memory, report):
    say(memory, "a", "coupons", "Review the changes in the cart.", report.format(*POINTS))
    say(memory, "b", "search", "Explain the changes in the cart.", report.format(*POINTS))
    assert (points(memory), points(memory, "search")) == (POINTS, [])


def test_a_point_goes_once_a_request_for_it_is_answered(memory):
    say(memory, "a", "coupons", "Review the changes in the cart.", REPORTS["numbered"].format(*POINTS))
    memory.session("b", task="coupons").append(user("Stop the coupon total from going negative."))
    assert points(memory) == POINTS
    memory.session("b").append(assistant("I added a floor of zero in `cart.py`."))
    assert points(memory) == POINTS[1:]
    say(memory, "c", "coupons", "Please address the remaining comments.", "I changed `expiry.py` to use UTC.")
    assert points(memory) == []


def test_on_a_main_branch_only_the_last_sitting_is_handed_over_while_it_is_recent(memory):
    say(memory, "a", "main", "Bump the Go version everywhere.", "Bumped it in go.mod.", "2024-05-01T10:00Z")
    say(memory, "b", "main", "Repair the release workflow.", "Added a retry step.", "2024-05-03T10:00Z")
    say(memory, "c", "coupons", "Add coupons to the cart.", "Added a coupon field.", "2024-05-03T11:00Z")
    text = memory.briefing(task="main").text
    assert "release workflow" in text and "First request" not in text
    say(memory, "d", "coupons", "Make the coupons expire.", "Added an expiry date.", "2024-05-05T11:00Z")
    assert "release workflow" not in memory.briefing(task="main").text
