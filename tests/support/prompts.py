"""Checks on a prompt that a framework sent to its model."""

from memfold.engine.formats.messages import cost, parse


def assert_sendable(messages, budget):
    """Within the budget, with each result after its call, and each call answered before anyone else speaks."""
    assert sum(map(cost, messages)) <= budget
    waiting = set()
    for message in map(parse, messages):
        for result in message.results:
            assert result.id in waiting, f"the result {result.id} has no call"
            waiting.remove(result.id)
        assert not (waiting and message.role == "user"), f"{waiting} have no result"
        waiting |= {call.id for call in message.calls}
    assert not waiting


def report(number):
    """A tool's output: mostly small, now and then larger than any budget here."""
    return f"parcel P-{number} " + "scanned at the depot and sent on. " * (2000 if number % 97 == 0 else number % 23)
