"""Text in <private> is in no view."""

import pytest

from memfold.engine.secrets import without_private


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("<private>\nI earn 5.\n</private>\nDraft the note.", "Draft the note."),
        ("Hello.\r\n<Private>I earn 5</PRIVATE>\r\nGo on.", "Hello.\r\n\r\nGo on."),
        ("I earn <private>5</private> a year.", "I earn [REDACTED] a year."),
        ("<private>Ann</private> is my boss.", "[REDACTED] is my boss."),
        ("A <private>b <private>c</private> d</private> e", "A [REDACTED] e"),
        ("<private>All of it.</private>", "[REDACTED]"),
        ("Go on. <private>I forgot <private>to</private> close it", "Go on."),
        ("Is `<private>` closed by `</private>`?", "Is `<private>` closed by `</private>`?"),
        ("Run `pay <private>5</private>` now", "Run `pay [REDACTED]` now"),
        ("A stray </private> tag", "A stray </private> tag"),
    ],
)
def test_what_is_kept_of_a_prompt(typed, kept):
    for form in (str, lambda text: [{"type": "text", "text": text}]):
        assert without_private({"role": "user", "content": form(typed)}) == {"role": "user", "content": form(kept)}


def test_in_a_tools_output_only_a_pair_of_tags_hides():
    log = {"role": "tool", "content": "user <private> signed in\nerror: disk full"}
    assert without_private(log) == log
    assert without_private({"output": "key <private>5</private>"}) == {"output": "key [REDACTED]"}


def test_it_is_logged_as_given_and_reaches_no_view(memory):
    said = "<private>Remember that my salary is 71,300 euros.</private> Draft the note to the landlord."
    (session := memory.session("s")).append({"role": "user", "content": said})
    session.end()
    memory.sync()
    hits = [hit.text for hit in memory.recall("salary note landlord")]
    shown = " ".join([memory.briefing().text, *hits, *(fact.text for fact in memory.facts())])
    assert "landlord" in shown and "71,300" not in shown
    assert session.events()[0].message.text == said
