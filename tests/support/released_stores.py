"""A copy of a store that a release wrote, to open with a worker."""

import shutil
from contextlib import suppress
from hashlib import blake2b

import pytest
from released import HOME_FOLDERS, contents, load, outcomes, spend

from memfold import NotFound
from memfold.engine import times
from support import eventually, text_of


class Copy:
    """A released store in the test's folder and Redis, at the time when it was made. No worker runs until `open`."""

    def __init__(self, source, data, client, clock, open_memory):
        self.expected, self._open_memory = load(source / "expected.json"), open_memory
        self.data = shutil.copytree(source / "data", data) if (source / "data").exists() else data
        clock.skipped = self.expected["made"] - times.now()
        if "server" in self.expected:
            # An upgrade meets the same server. A worker that saw another would publish everything anew.
            servers = {self.expected["server"]: client.info("server")["run_id"]}
            for command in load(source / "redis.json"):
                client.execute_command(*(str(servers.get(word, word)).encode("latin-1") for word in command))

    def open(self, *, with_model=True):
        """Returns the first scope."""
        settings = self.expected["settings"]
        memory = self._open_memory(**{n: v for n, v in settings.items() if with_model or not n.endswith("model")})
        self.scopes = [(memory.scoped(each["scope"], each["tenant"]), each) for each in self.expected["scopes"]]
        for scope, _ in self.scopes:
            scope.sync()
        return self.scopes[0][0]

    def embedded_again(self, model):
        """The texts that were sent to the embedder though the store has their vectors. A question has none."""
        asked = outcomes.words(self.expected.get("outcomes", {}))
        return set(model.embedded) & set(self.expected["embedded"]) - set(asked)

    def assert_whole(self):
        corrected = self.expected.get("outcomes", {})
        for scope, expected in self.scopes:
            scope.sync()
            assert expected["scope"] in scope.scopes()
            assert contents.events(scope) == expected["events"]
            assert scope.stats()["horizon"] == expected["horizon"]
            assert_facts(scope, expected, outcomes.words(corrected))
            assert_summaries(scope, expected)
            if "removed" in self.expected:
                assert_removed(scope, self.expected["removed"])
        if corrected:
            outcomes.check(self.scopes[0][0], corrected)
        with suppress(AssertionError):  # A user's view may follow the built-in ones at its own pace.
            eventually(lambda: spend.rows(self.data) == self.expected["projection"], 10)
        assert spend.rows(self.data) == self.expected["projection"]


def unpack_home(source, home, client):
    """Put a user's own store, settings, transcripts and hook state into that home, as if they were made there."""
    for name, place in HOME_FOLDERS.items():
        shutil.copytree(source / name, home / place, copy_function=shutil.copyfile)
    store, state, config = (home / HOME_FOLDERS[name] for name in ("store", "state", "config"))
    bookmarks = list(state.glob("transcripts/*/*.json"))
    for path in (*bookmarks, config / "excluded"):
        path.write_text(path.read_text().replace("$HOME", str(home)))
    for path in bookmarks:  # The release named each by a hash of its transcript's path.
        path.rename(path.with_stem(blake2b(load(path)["transcript"].encode(), digest_size=8).hexdigest()))
    if int(client.info("server").get("valkey_version", "0").partition(".")[0]) < 9:
        shutil.rmtree(store / "redis")  # No other server reads the files of Valkey 9. The archive has every event.


def assert_facts(memory, expected, corrected):
    assert contents.remembered(memory, but=corrected) == expected["remembered"]
    found = contents.found(memory)
    assert [fact for fact in expected["found"] if fact not in found] == []
    holding = {fact.text for fact in memory.facts()}
    for fact in (*expected["remembered"].values(), *expected["found"]):
        assert (fact["text"] in holding) == (fact["valid_to"] is None), fact


def assert_summaries(memory, expected):
    reached = contents.summaries(memory)
    for each in expected["summaries"]:
        place = each["level"], each["key"]
        assert place in reached
        if each["status"] in ("model", "degraded"):
            assert reached[place].status == each["status"], place
        cited = {line.text: contents.sources(line) for line in reached[place].lines}
        for line in each["lines"]:
            assert line["text"] in cited, place
            assert [source for source in line["sources"] if source not in cited[line["text"]]] == [], place


def assert_removed(memory, removed):
    words = removed["erased words"] + removed["retracted words"]
    facts = [fact.text for fact in memory.facts(history=True)]
    shown = facts + [summary.text for summary in contents.summaries(memory).values()]
    shown += [text_of(memory.session(info.id).context(8000)) for info in memory.sessions()]
    shown += [hit.text for word in words for hit in memory.recall(word)]
    assert [word for word in words if word in " ".join(shown).lower()] == []
    assert removed["forgotten fact"] not in facts
    for event in removed["erased events"]:
        with pytest.raises(NotFound):
            memory.session(event["session"]).event(event["id"])
