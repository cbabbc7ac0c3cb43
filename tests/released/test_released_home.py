"""A user's own store, and what the last release's hooks kept beside it, go on after an upgrade."""

import pytest
from support import eventually
from support.coding_agents import Chat, Home
from support.released_stores import unpack_home

from memfold import Memory
from memfold.embedded.projects import project_scope
from released import LATEST, contents, load, outcomes

EXPECTED = load(LATEST / "home" / "expected.json")


@pytest.fixture
def home(tmp_path, client, monkeypatch):
    home = Home(tmp_path / "home")
    unpack_home(LATEST / "home", home.path, client)
    monkeypatch.setenv("HOME", str(home.path))
    monkeypatch.setenv("PATH", home.environment["PATH"])
    yield home
    home.close()


def test_the_store_opens_whole(home):
    assert project_scope(EXPECTED["project"]) == EXPECTED["scope"]
    assert project_scope(home.project("private")) is None
    with Memory(home.store, scope=EXPECTED["scope"], timeout=30) as memory:
        assert contents.events(memory) == EXPECTED["events"]
        outcomes.check(memory, EXPECTED["outcomes"])


@pytest.mark.slow
def test_the_hooks_go_on_from_their_bookmarks(home):
    """Only a bookmark leads to the line that a killed session left. Nothing is logged twice, or comes back."""

    def resumed(name):
        chat = Chat(home, EXPECTED["project"])
        chat.id = EXPECTED["chats"][name]
        chat.transcript = chat.transcript.with_stem(chat.id)
        return chat

    (pinned,), killed = EXPECTED["outcomes"]["pinned"], EXPECTED["chats"]["killed"]
    told = eventually(lambda: Chat(home, EXPECTED["project"]).hook("SessionStart", source="startup"), 60)
    assert pinned in told
    assert [word for word in EXPECTED["outcomes"]["ended"] if word in told] == []
    for name in ("ended", "erased", "rewound"):
        resumed(name).hook("Stop")

    with Memory(home.store, scope=EXPECTED["scope"], timeout=30) as memory:
        eventually(lambda: memory.scan(EXPECTED["unlogged"]))
        events = contents.events(memory)
        assert EXPECTED["unlogged"] in str(events[killed].pop()["data"])
        assert events == EXPECTED["events"]
        assert memory.scan("marzipan") == []
        outcomes.check(memory, EXPECTED["outcomes"])
