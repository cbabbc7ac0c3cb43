"""No read crosses a scope. Each scope writes a word of its own, under names that the others use too."""

import re
from contextlib import suppress
from itertools import count

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support import assistant, call, result, user

from memfold import NotFound, Source

# Pairs that would be one name if tenant and scope were joined, folded, trimmed or used as a pattern.
PLACES = [("a", "b:c"), ("a:b", "c"), ("a", "B:C"), ("a", "b:c "), ("a", "%"), ("a", "*"), ("a", "{0}"), ("ab", ":c")]
SESSIONS = ["s", "s#0", "%"]
ACTIONS = ["say", "tool", "large", "remember", "end", "pop", "forget session", "forget scope"]
SHARED = "The same long system prompt. " * 60
STEPS = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from(SESSIONS), st.sampled_from(ACTIONS[:5] * 3 + ACTIONS[5:])),
    min_size=8,
    max_size=30,
)


def act(scope, word, name, action, said):
    """`said` models the scope: for each session, how many events it has."""
    session, id = scope.session(name), f"id{said.setdefault('ids', {}).setdefault(name, 0)}"
    said["ids"][name] += 1
    if action == "say":
        messages = [{"role": "system", "content": SHARED}, user(f"Always route the parcel through {word}.")]
        said[name] = said.get(name, 0) + len(session.extend(messages, ids=[None, id]))
    elif action == "tool":
        messages = [call("c", depot=word), result("c", f"parcel {word}"), assistant(f"The parcel is at {word}.")]
        said[name] = said.get(name, 0) + len(session.extend(messages, ids=[None, None, id]))
    elif action == "large":
        session.append(user(f"parcel {word} " * 1000), id=id)
        said[name] = said.get(name, 0) + 1
    elif action == "remember":
        scope.remember(f"Every parcel that is late goes to the depot named {word}.", kind="rule", key="depot")
    elif action == "end":
        session.end()
    elif action == "pop":
        session.pop()
        said[name] = max(said.get(name, 0) - 1, 0)
    else:
        scope.forget(**{"session": name} if action == "forget session" else {"scope": True})
        for each in [name] if action == "forget session" else SESSIONS:
            said[each] = 0


def read_all(scope, query):
    found = [scope.facts(history=True), scope.recall(query, 50), scope.sessions(), scope.stats(history=True)]
    found += [scope.summary(level) for level in ("project", "week", "day")]
    for name in SESSIONS:
        session = scope.session(name)
        found += [session.events(), session.summary(), scope.summary("chunk", f"{name}#0")]
        found += [session.context(8000).messages, session.context(8000, query=query).messages]
        with suppress(NotFound):
            found += [scope.event(Source(name, "id0")), session.context(8000, as_of="id0").messages]
    return repr(found)


def test_no_read_crosses_a_scope(open_memory, model):
    memory, runs, met = open_memory(shards=1, model="fake", embedding_model="fake", embed_messages=True), count(), []

    @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.permutations(PLACES), STEPS)
    def check(places, steps):
        run = next(runs)
        scopes = [memory.scoped(name, f"{run}{tenant}") for tenant, name in places[:3]]
        words, said = [f"owner{run}x{n}" for n in range(3)], [{}, {}, {}]
        for n, session, action in steps:
            act(scopes[n], words[n], session, action, said[n])
        for scope, word, own in zip(scopes, words, said, strict=True):
            scope.sync()
            seen = set(re.findall(r"owner\d+x\d", read_all(scope, f"parcel depot {' '.join(words)}")))
            assert seen <= {word}
            assert [len(scope.session(name).events()) for name in SESSIONS] == [own.get(s, 0) for s in SESSIONS]
            assert set(scope.scopes()) <= {each.scope for each in scopes if each.tenant == scope.tenant}
            met.extend(seen)

    check()
    assert len(met) > 12
    assert all(len(set(re.findall(r"owner\d+x\d", str(request)))) <= 1 for request in model.requests)
