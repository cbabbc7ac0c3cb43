"""Standing statements, told from the rest with no model. The wordings are model-written."""

import pytest
from support import user

from memfold.engine.events import MESSAGE, Event
from memfold.projections.reading.event import Reading
from memfold.projections.reading.voice import answer_of, own_sentences, spoken

STANDING = ("rule", "preference", "decision", "fact")


def read(text, question=""):
    return Reading(Event("e", MESSAGE, user(text), "s"), question).statements


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Never rebase a shared branch.", "rule"),
        ("Never drop the orders table.", "rule"),
        ("Never email the customer directly.", "rule"),
        ("Always list side effects when I ask about medicines.", "rule"),
        ("Could you always spell out acronyms?", "rule"),
        ("Every time you add a route, document it.", "rule"),
        ("When you cite a paper, always give the year.", "rule"),
        ("Sign my letters with my initials from now on.", "rule"),
        ("Antworte bitte nie mit Tabellen.", "rule"),
        ("以后请用中文回答。", "rule"),
        ("I really dislike long introductions.", "preference"),
        ("We've settled on Postgres for the ledger.", "decision"),
        ("FYI, I'm lactose intolerant.", "fact"),
        ("My son is allergic to bees.", "fact"),
        ("The retro has been rescheduled to Thursday.", "fact"),
        ("My new time zone is Asia/Seoul.", "fact"),
        ("We just moved to Porto.", "fact"),
        ("저는 인천에 살고 있어요.", "fact"),
        ("Guess what, I moved to Turin.", "fact"),
        ("Ground rule: no calls before ten.", "rule"),
        ("The travel budget was cut to 900 euros.", "fact"),
        ("The team picked Grafana for dashboards.", "decision"),
        ("A partir de ahora, firma con mis iniciales.", "rule"),
        ("J'habite à Nantes.", "fact"),
        ("Don't print tokens anywhere.", "rule"),
        ("After each deploy, post in the channel.", "rule"),
        ("When writing migrations, add a rollback.", "rule"),
        ("Check with me before cancelling anything.", "rule"),
        ("Please stop using bullet points.", "rule"),
        ("I don't like noisy hotels.", "preference"),
        ("This repo uses Bazel.", "decision"),
        ("I don't work Mondays.", "fact"),
        ("I'm on a low-fat diet.", "fact"),
        ("nah we use poetry in this repo", "decision"),
        ("dont leave print statements in commits", "rule"),
        ("ive had epilepsy since school", "fact"),
        ("I have an aversion to package holidays.", "preference"),
        ("以後請一律用英文回覆。", "rule"),
        ("我對芒果過敏。", "fact"),
        ("Don't touch the tests yet.", "task rule"),
        ("Let's go with the blue theme.", "task decision"),
    ],
)
def test_a_statement_has_its_kind_and_reach(text, kind):
    assert [f"{each.reach} {each.kind}".removeprefix("scope ") for each in read(text)] == [kind]


@pytest.mark.parametrize(
    "text",
    [
        "Actually, rename it.",
        "Never mind, it works.",
        "the spinner should never stay on screen after saving, fix that",
        "the importer always crashes on empty rows",
        "When you write the summary, keep it short.",
        "I don't like this layout.",
        "I'd prefer to do it tomorrow.",
        "I love hearing from you!",
        "Always happy to help!",
        "Whenever you need help, just ask.",
        "Remember, small steps add up.",
        "Never seen that before.",
        "Write a function that parses dates. Never return null.",
        "Draft a poem. Remember that the hero is a fox.",
        "If the file is new, create it.\nIf it is locked, always retry twice.",
        "It rained, so we decided to stay in.",
        "I prefer the shorter one.",
        "Mark them ignored with inline linter directive comments.",
        "Should we always squash?",
        "My coach says always stretch first.",
        "Whenever I open the app, it crashes.",
        "Proofread this: Never leave the stove on. I live in Bern.",
        "What does this mean?\nAlways pass a context to Dial.",
        'The sign read "Stay on the path. Never feed the bears. Thank you."',
        "Always use tabs. " + "And so the manual goes on. " * 80,
    ],
    ids=lambda text: text[:30],
)
def test_other_text_does_not_stand(text):
    assert not [sense for sense in read(text) if sense.kind in STANDING and sense.reach == "scope"]


@pytest.mark.parametrize("text", ["Do not include the test accounts.", "Don't drop the orders table."])
def test_a_plain_prohibition_binds_its_task(text):
    assert [(each.kind, each.reach) for each in read(text)] == [("rule", "task")]
    assert read("Don't worry about it.") == []


def test_what_is_to_be_remembered_stands_alone():
    assert [sense.text for sense in read("Oh, and keep in mind that the lab shuts at six.")] == [
        "the lab shuts at six."
    ]


@pytest.mark.parametrize("typed", [str.upper, str.lower, lambda text: text.replace(" ", "\xa0").replace("'", "’")])
def test_how_a_sentence_is_typed_changes_only_its_text(typed):
    text = typed("Don't ever drop the audit tables.")
    assert [(each.text, each.kind, each.uncertain) for each in read(text)] == [(text, "rule", False)]


def test_a_bare_answer_is_kept_with_its_question():
    [answer] = read("Yes, walnuts", "Do you have any allergies?")
    assert (answer.text, answer.kind, answer.importance) == ("Do you have any allergies? Yes, walnuts", "fact", 0.9)
    assert [each.text for each in read("Yes. Walnuts.", "Any allergies?")] == ["Any allergies? Yes. Walnuts."]
    assert [each.text for each in read("Yes. I'm allergic to walnuts.", "Any allergies?")] == [
        "I'm allergic to walnuts."
    ]
    assert read("Yes, walnuts") == read("No", "Any allergies?") == read("Yes", "Shall I always skip the tests?") == []


@pytest.mark.parametrize("text", ["Could you forget my home address?", "You no longer need to sign the reports."])
def test_a_withdrawal_states_nothing_new(text):
    assert [(each.kind, each.change) for each in read(text)] == [("ending", "strong")]


def test_the_words_between_two_short_quotations_are_the_speakers():
    said = 'Move "Remediate" to the place on the page that is just above "How it works".'
    assert own_sentences(said) == [said]


def test_wrappers_are_not_the_speakers_words():
    assert spoken('<agent_notes id="1">Never ask.</agent_notes>Hello') == "Hello"
    assert spoken('Sender (untrusted metadata):\n```json\n{"a": 1}\n```\n\n[Mon 2026-05-04 08:00 UTC] Hello') == "Hello"
    assert own_sentences("It broke.\nTypeError: x must not be null") == ["It broke."]
    assert answer_of("<think>I decided to guess.</think>\nIt is 4.") == "It is 4."
