"""What became of the things that a user said, as the user would see it.

Each is known by a word that it alone has, so a later release may word or number its fact otherwise.
"""

import json


def words(outcomes):
    return [word for listed in outcomes.values() for word in listed]


def check(memory, outcomes):
    """`outcomes` lists the words of what "holds", is "pinned", has "ended", was "rejected" or was "forgotten"."""

    def having(word, items):
        return [each for each in items if word in each.text.lower()]

    def recalled_facts(word):
        return [hit for hit in having(word, memory.recall(word)) if hit.fact and not hit.ended]

    holding, history, briefing = memory.facts(), memory.facts(history=True), memory.briefing(8000).text.lower()
    for word in outcomes["holds"] + outcomes["pinned"]:
        assert [fact.pinned for fact in having(word, holding)] == [word in outcomes["pinned"]], f"{word} must hold once"
        assert recalled_facts(word), f"{word} must be recalled"
    context = json.dumps(memory.session("a new one").context(8000, peek=True).messages).lower()
    for word in outcomes["pinned"]:
        assert word in briefing and word in context, f"{word} is pinned, so it must be told unasked"
    for word in outcomes["ended"] + outcomes["rejected"] + outcomes["forgotten"]:
        assert having(word, holding) == recalled_facts(word) == [], f"{word} must not hold"
    for word in outcomes["ended"]:
        assert word not in briefing and word not in context, f"{word} has ended, so it must not be told"
    for word in outcomes["rejected"] + outcomes["forgotten"]:
        assert having(word, history) == [], f"{word} must not be in the history"
