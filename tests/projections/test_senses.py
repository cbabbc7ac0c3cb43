"""Standing statements, told from the rest with no model. The wordings are model-written."""

import pytest

from memfold.projections.text.senses import ends, read
from memfold.projections.text.voice import answer_of, own_sentences, spoken

STANDING = ("rule", "preference", "decision", "fact")


@pytest.mark.parametrize(
    ("text", "kind", "key"),
    [
        ("Never rebase a shared branch.", "rule", None),
        ("Always list side effects when I ask about medicines.", "rule", None),
        ("Could you always spell out acronyms?", "rule", None),
        ("Every time you add a route, document it.", "rule", None),
        ("When you cite a paper, always give the year.", "rule", None),
        ("Sign my letters with my initials from now on.", "rule", None),
        ("Antworte bitte nie mit Tabellen.", "rule", None),
        ("以后请用中文回答。", "rule", None),
        ("I really dislike long introductions.", "preference", None),
        ("We've settled on Postgres for the ledger.", "decision", None),
        ("FYI, I'm lactose intolerant.", "fact", None),
        ("My son is allergic to bees.", "fact", None),
        ("The retro has been rescheduled to Thursday.", "fact", None),
        ("My new time zone is Asia/Seoul.", "fact", "timezone"),
        ("We just moved to Porto.", "fact", "live"),
        ("저는 인천에 살고 있어요.", "fact", "live"),
        ("Guess what, I moved to Turin.", "fact", "live"),
        ("Ground rule: no calls before ten.", "rule", None),
        ("The travel budget was cut to 900 euros.", "fact", None),
        ("The team picked Grafana for dashboards.", "decision", None),
        ("A partir de ahora, firma con mis iniciales.", "rule", None),
        ("J'habite à Nantes.", "fact", "live"),
        ("Don't print tokens anywhere.", "rule", None),
        ("After each deploy, post in the channel.", "rule", None),
        ("When writing migrations, add a rollback.", "rule", None),
        ("Check with me before cancelling anything.", "rule", None),
        ("Please stop using bullet points.", "rule", None),
        ("I don't like noisy hotels.", "preference", None),
        ("This repo uses Bazel.", "decision", None),
        ("I don't work Mondays.", "fact", None),
        ("I'm on a low-fat diet.", "fact", None),
        ("Don't touch the tests yet.", "constraint", None),
        ("Let's go with the blue theme.", "choice", None),
    ],
)
def test_a_statement_has_its_kind_and_key(text, kind, key):
    assert [(sense.kind, sense.key) for sense in read(text)] == [(kind, key)]


@pytest.mark.parametrize(
    "text",
    [
        "Actually, rename it.",
        "Never mind, it works.",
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
    assert not [sense for sense in read(text) if sense.kind in STANDING]


def test_what_is_to_be_remembered_stands_alone():
    assert [sense.text for sense in read("Oh, and keep in mind that the lab shuts at six.")] == [
        "the lab shuts at six."
    ]


@pytest.mark.parametrize(
    ("old", "new", "ended"),
    [
        ("Never merge on weekends.", "Merging on weekends is okay now.", True),
        ("I prefer tabs for indentation.", "I no longer prefer tabs for indentation, use spaces.", True),
        ("Always attach the timesheet.", "Stop attaching the timesheet.", True),
        ("the retro is at 14:00.", "The retro has moved to 16:30.", True),
        ("I own a Vespa scooter.", "I sold the Vespa.", True),
        ("We decided to use Heroku for hosting.", "We're moving hosting to Render.", True),
        ("I prefer morning meetings.", "These days I prefer afternoon meetings.", True),
        ("Always answer in German.", "From now on, answer in French.", True),
        ("Always run the linter.", "The linter doesn't work anymore.", False),
        ("Always squash commits before merging to main.", "The squash rule no longer applies.", True),
        ("I prefer paper tickets.", "Lately I prefer mobile tickets.", True),
        ("Never use tabs.", "Stop using tabs.", False),
        ("Always attach the timesheet.", "From now on, always attach the timesheet.", False),
        ("I prefer short answers.", "I prefer short answers these days.", False),
        ("Always run the tests.", "The tests no longer compile on my laptop.", False),
        ("Always run the tests.", "Actually, run the tests again.", False),
        ("Always write tests first.", "From now on, write commit titles in English.", False),
        ("Always answer in German.", "From now on, answer briefly.", False),
    ],
)
def test_only_a_change_of_mind_about_the_same_thing_ends_a_statement(old, new, ended):
    assert any(ends(old, sense) for sense in read(new)) == ended


def test_wrappers_are_not_the_speakers_words():
    assert spoken('<agent_notes id="1">Never ask.</agent_notes>Hello') == "Hello"
    assert spoken('Sender (untrusted metadata):\n```json\n{"a": 1}\n```\n\n[Mon 2026-05-04 08:00 UTC] Hello') == "Hello"
    assert own_sentences("It broke.\nTypeError: x must not be null") == ["It broke."]
    assert answer_of("<think>I decided to guess.</think>\nIt is 4.") == "It is 4."
