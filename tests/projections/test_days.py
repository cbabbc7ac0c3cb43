"""Relative days in statements. The wordings are model-written."""

from datetime import UTC, date, datetime, timedelta

import pytest
from support import user

from memfold.projections.reading.days import dated

WEDNESDAY = date(2026, 1, 7)


@pytest.mark.parametrize(
    ("text", "told", "last"),
    [
        ("The demo is tomorrow at 3pm.", "The demo is tomorrow (2026-01-08) at 3pm.", date(2026, 1, 8)),
        ("No deploys this week.", "No deploys this week (2026-01-05 to 2026-01-11).", date(2026, 1, 11)),
        ("Never deploy until Friday.", "Never deploy until Friday (2026-01-09).", date(2026, 1, 9)),
        ("会议在明天。", "会议在明天 (2026-01-08)。", date(2026, 1, 8)),
        ("I start at Norvik tomorrow.", "I start at Norvik tomorrow (2026-01-08).", None),
        ("I adopted a dog today.", "I adopted a dog today (2026-01-07).", None),
        ("The dog came yesterday.", "The dog came yesterday (2026-01-06).", None),
        ("Always plan next week on Fridays.", "Always plan next week on Fridays.", None),
    ],
)
def test_the_day_is_named_and_only_a_plan_is_over_after_it(text, told, last):
    assert dated(text, WEDNESDAY) == (told, last)


def test_a_plan_lapses_when_its_day_has_passed(memory, clock):
    memory.session("s").append(user("Remember that the demo is tomorrow at 3pm."))
    tomorrow = (datetime.now(UTC) + timedelta(1)).date()
    assert [fact.text for fact in memory.facts()] == [f"the demo is tomorrow ({tomorrow}) at 3pm."]
    clock.skip(2)
    assert memory.facts() == []
    assert [hit.old for hit in memory.recall("demo", kind="fact")] == [True]
