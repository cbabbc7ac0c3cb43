from datetime import date

import pytest

from memfold.projections.text import periods

WEDNESDAY = date(2026, 3, 11)
SPANS = {
    "on February 12": "2026-02-12",
    "12 Feb": "2026-02-12",
    "Feb. 12th": "2026-02-12",
    "on February the 12th": "2026-02-12",
    "on the 12th of February 2026": "2026-02-12",
    "on Thursday, February 12, 2026": "2026-02-12",
    "12-Feb-2025": "2025-02-12",
    "on February 12 last year": "2025-02-12",
    "on 2026-02-12": "2026-02-12",
    "2026-02-12T10:30:00Z": "2026-02-12",
    "on 12.02.2026": "2026-02-12",
    "on 2/13/2026": "2026-02-13",
    "on 13/2/2026": "2026-02-13",
    "2026年2月12日": "2026-02-12",
    "on March 11": "2026-03-11",
    "on March 12": "2025-03-12",
    "on February 29": "2024-02-29",
    "in January": "2026-01-01 2026-01-31",
    "in March": "2026-03-01 2026-03-31",
    "last March": "2025-03-01 2025-03-31",
    "in April": "2025-04-01 2025-04-30",
    "in May 2023": "2023-05-01 2023-05-31",
    "in 2025-11": "2025-11-01 2025-11-30",
    "in 2024": "2024-01-01 2024-12-31",
    "since January": "2026-01-01 2026-03-11",
    "since last Friday": "2026-03-06 2026-03-11",
    "between Feb 3 and Feb 5": "2026-02-03 2026-02-05",
    "from March 3 to March 20": "2025-03-03 2025-03-20",
    "between August 11 and August 15, 2023": "2023-08-11 2023-08-15",
    "yesterday and today": "2026-03-10 2026-03-11",
    "today and yesterday": "2026-03-10 2026-03-11",
    "this morning": "2026-03-11",
    "yesterday": "2026-03-10",
    "the day before yesterday": "2026-03-09",
    "last week": "2026-03-02 2026-03-08",
    "last weekend": "2026-03-07 2026-03-08",
    "over the weekend": "2026-03-07 2026-03-08",
    "last month": "2026-02-01 2026-02-28",
    "last year": "2025-01-01 2025-12-31",
    "last Tuesday": "2026-03-10",
    "last Wednesday": "2026-03-04",
    "on Tuesday last week": "2026-03-03",
    "10 days ago": "2026-03-01",
    "a couple of days ago": "2026-03-09",
    "a few days ago": "2026-03-06 2026-03-09",
    "two weeks ago": "2026-02-23 2026-03-01",
    "three months ago": "2025-12-01 2025-12-31",
    "in the past 3 days": "2026-03-08 2026-03-11",
    "over the last two weeks": "2026-02-25 2026-03-11",
    "in the last week": "2026-03-04 2026-03-11",
}


@pytest.mark.parametrize("words", SPANS)
def test_a_period_is_read_and_taken_out_however_it_is_typed(words):
    days = [date.fromisoformat(day) for day in SPANS[words].split()]
    for typed in (words, words.upper(), words.lower(), words.replace(" ", " \u00a0")):
        question = f"What did İpek fix {typed} in v12?"
        assert periods.find(question, WEDNESDAY) == (days[0], days[-1])
        assert periods.without(question) == "What did İpek fix in v12?"


@pytest.mark.parametrize(
    "question",
    [
        "may I ask about port 2026?",
        "What is in marketing?",
        "Are there 12 decorators?",
        "What changed in version 2024.1?",
        "What is due on February 30?",
        "What is due on 3/4/2026?",
        "Who closed ticket 2026-99?",
        "Where is todays_total set?",
        "",
    ],
)
def test_what_only_looks_like_a_date_is_left_alone(question):
    assert periods.find(question, WEDNESDAY) is None
    assert periods.without(question) == question


def test_a_false_date_does_not_hide_a_real_one():
    assert periods.find("Who closed 2026-99 yesterday?", WEDNESDAY) == (date(2026, 3, 10), date(2026, 3, 10))


def test_on_a_sunday_last_weekend_is_the_one_before():
    sunday = date(2026, 3, 15)
    assert periods.find("last weekend", sunday) == (date(2026, 3, 7), date(2026, 3, 8))
    assert periods.find("this weekend", sunday) == (date(2026, 3, 14), sunday)
