"""Which later words end a statement. The wordings are model-written."""

import pytest
from support import user

from memfold.engine.events import MESSAGE, Event
from memfold.projections.reading.changes import effect, labels, probes
from memfold.projections.reading.event import Reading


def pairs(text):
    return [line.split(" | ") for line in text.strip().splitlines()]


ENDED = pairs("""
Never merge on weekends. | Merging on weekends is okay now.
I prefer tabs for indentation. | I no longer prefer tabs for indentation, use spaces.
Always attach the timesheet. | Stop attaching the timesheet.
Always attach the timesheet to invoices. | You no longer need to attach the timesheet to invoices.
the retro is at 14:00. | The retro has moved to 16:30.
I own a Vespa scooter. | I sold the Vespa.
I drive a Skoda Fabia. | I sold the Skoda and bought a Kia Niro.
We decided to use Heroku for hosting. | We're moving hosting to Render.
We decided to use Heroku for hosting. The reason is upkeep. | We're moving hosting from Heroku to Render.
We decided to use Redux for state. | We ditched Redux in favour of Zustand.
We decided to use Stripe for payments. | Stripe rejected our account, so we're switching payments to Mollie.
I prefer morning meetings. | These days I prefer afternoon meetings.
Always answer in German. | From now on, answer in French.
Always squash commits before merging to main. | The squash rule no longer applies.
My daughter is allergic to peanuts. | My daughter is no longer allergic to peanuts.
I live in Leeds. | Big news: I moved to Glasgow last Saturday!
I live in Leeds. | I have moved to York.
I live in Leeds. | Forget where I live.
Ich wohne in Kassel. | Ich bin nach Bremen umgezogen.
我住在杭州。 | 我搬到成都了。
저는 부산에 살아요. | 지난주에 대전으로 이사했어요.
My address is 4 Mill Lane. | new address: 9 Harbour Street
My phone number is 555 0142. | Can you forget my phone number?
My phone number is 555-0142. | My phone number changed, it's 555-0199 now.
my locker code is 4471. | Can you forget what I told you about my locker?
My manager is Priyanka. | My new manager is Tobias.
I'm vegetarian. | actually I eat fish now
I don't eat fish. | actually I eat fish now
I'm a vegetarian. | I'm not a vegetarian any more.
never push to main | pushing straight to main is fine now
Never book Ryanair. | I changed my mind, Ryanair is fine.
By the way, I really enjoy sailing! | I used to like sailing, but it bores me now.
I hate olives. | I used to hate olives.
I'm learning Swedish. | I gave up on Swedish.
I prefer dark roast. | I've gone off dark roast, I prefer light roast now.
I prefer reports as PDF. | Stop sending reports as PDF, plain text is better on my phone.
Always keep the ad spend under 1,500 euros. | I got a grant, so the ad spend can go up to 2,500 euros from now on.
Always keep pull requests under 300 lines. | We raised the pull request limit to 500 lines.
the staging database is on port 5433. | The staging database has moved to port 6432.
From now on, cc Tomasz on every invoice. | Forget what I said about cc'ing Tomasz on invoices, he has left.
Always cc Marta on invoices. | No need to cc Marta on invoices from now on.
Please always include type hints. | I take back the thing about type hints.
I work at Norvik as a buyer. | I no longer work at Norvik.
""")

STILL_TRUE = pairs("""
I'm allergic to penicillin. | I'm no longer allergic to eggs.
I'm allergic to penicillin. | I'm now allergic to eggs.
I'm allergic to eggs and penicillin. | I'm no longer allergic to eggs.
I'm allergic to sugar. | I quit sugar.
I'm allergic to tree nuts. | I'm no longer allergic to trees.
I'm diabetic. | My cat is no longer diabetic.
I'm diabetic. | She is no longer diabetic.
I'm diabetic. | My cat got better, no longer diabetic.
My son is diabetic. | I'm no longer diabetic.
Anna is allergic to nuts. | I'm no longer allergic to nuts.
My daughter is allergic to peanuts. | My son is no longer allergic to peanuts.
My wife's phone number is 555 0142. | Forget my phone number.
I take warfarin every day. | I haven't stopped taking warfarin.
I take warfarin every day. | I no longer take aspirin every day.
I live in Leeds. | I've moved to Android.
I live in Leeds. | I've moved to Marketing.
I live in Leeds. | I live in England.
I live in Leeds. | My brother has moved to York.
I live in Leeds. | I moved to Paris for the summer.
I live in Leeds. | I moved to London in 2009.
I live in Leeds. | I might have moved to York.
I live in Leeds. | We moved the meeting to York.
I work at Norvik as a buyer. | My brother no longer works at Norvik.
I work at Skoda. | I sold the Skoda.
I like tea. | I used to like tea as a child, and I still do.
I get up early. | I'm used to getting up early.
I live in Leeds. | I used to live in Oslo.
I love Paris. | I left Paris.
I love Python. | I don't use Python anymore.
I speak German. | I now speak French.
I drink coffee. | I no longer drink coffee at night.
I don't eat meat. | I no longer eat meat.
I don't eat raw fish. | I eat fish now.
My dog is Rex. | My new dog is Max.
My son is 7. | My son is now 120 cm.
the staging database is on port 5433. | The production database has moved to port 6432.
the staging database is on port 5433. | The database has moved to port 6432.
the database is on port 5433. | For production, the database has moved to port 6432.
server 1 is on port 80. | Server 2 has moved to port 81.
The Berlin office opens at 9. | The Paris office now opens at 10.
the standup is at 9:30. | The standup has moved to room 4.
the standup is on Monday. | The standup has moved to Zoom.
The build is reproducible. | The build is now slow.
Always run the linter in the backend. | You no longer need to run the linter in the frontend.
Always run the linter. | In the frontend, you no longer need to run the linter.
Always run the linter. | Stop running the linter for now.
Always run the linter. | Don't stop running the linter.
Always run the linter. | The linter doesn't work anymore.
Never deploy on Fridays. | You can deploy now.
Never deploy on Fridays. | Deploying on Mondays is fine now.
Never use tabs. | Stop using tabs.
Always attach the timesheet. | From now on, always attach the timesheet.
Always cc Marta on invoices. | From now on, cc Tom on invoices.
I prefer short answers. | I prefer short answers these days.
I prefer Python for scripts. | These days I prefer Python for servers.
Always run the tests. | The tests no longer compile on my laptop.
Always run the tests. | Actually, run the tests again.
Always run the tests. | We moved the tests to vitest.
Always write tests first. | From now on, write commit titles in English.
Always answer in German. | From now on, answer briefly.
We use Redis for caching. | We replaced Redis with Valkey for sessions.
We decided to use Heroku for hosting. | We're moving logging to Datadog.
""")


@pytest.mark.parametrize(("old", "new"), ENDED)
def test_a_plain_change_of_mind_about_the_same_thing_ends_a_statement(old, new):
    assert effect(old, new, True) == "ends"
    assert any(about & labels(old) and len(about - labels(old)) <= spare for about, spare in probes(new, True))


@pytest.mark.parametrize("new", [new for _, new in ENDED])
def test_a_change_of_mind_is_read_as_one(new):
    [statement] = Reading(Event("e", MESSAGE, user(new), "s")).statements
    assert statement.change and statement.reach == "scope" and not statement.uncertain


@pytest.mark.parametrize(("old", "new"), STILL_TRUE)
def test_words_about_something_else_end_nothing(old, new):
    assert effect(old, new, True) != "ends"


def test_a_second_value_with_no_word_of_a_change_ends_only_what_people_have_one_of():
    assert effect("My timezone is Europe/Oslo.", "My time zone is Asia/Seoul.", False) == "ends"
    assert effect("My email is a@example.org", "My email is b@example.org", False) == "doubts"
