"""What a scope holds, read through the public API as JSON values."""

_BELOW = {"project": "week", "week": "day", "day": "chunk", "session": "chunk"}


def events(memory):
    """Every event by session. A session that has none left is left out."""
    found = {info.id: [event(each) for each in memory.session(info.id).events()] for info in memory.sessions()}
    return {session: logged for session, logged in found.items() if logged}


def event(given):
    return {"id": given.id, "position": given.position, "at": _time(given.at), "kind": given.kind, "data": given.data}


def remembered(memory, but=()):
    """The facts from `remember()`, replaced ones too, by id. Those with a word of `but` are left out."""
    return {
        fact.id: _statement(fact)
        | {
            "importance": fact.importance,
            "version": fact.version,
            "created_at": _time(fact.created_at),
            "replaced_by": fact.replaced_by,
            "sources": [source.id for source in fact.sources if not source.session],
        }
        for fact in memory.facts(history=True)
        if not fact.sources[0].session and not any(word in fact.text.lower() for word in but)
    }


def found(memory):
    """The facts that were found in sessions, replaced ones too."""
    facts = memory.facts(history=True)
    texts = {fact.id: fact.text for fact in facts}
    return [
        _statement(fact)
        | {
            "uncertain": fact.uncertain,
            "replaced_by": texts.get(fact.replaced_by),
            "source": sources(fact)[0],
        }
        for fact in facts
        if fact.sources[0].session
    ]


def summary(memory, level, key):
    if level == "session":
        return memory.session(key).summary()
    return memory.summary(level, None if level == "project" else key)


def summaries(memory):
    """Every summary that the project or a session leads to, by level and key."""
    waiting = [("project", "project"), *(("session", info.id) for info in memory.sessions())]
    reached = {}
    while waiting:
        level, key = place = waiting.pop(0)
        if place not in reached and (each := summary(memory, level, key)):
            reached[place] = each
            waiting += [(_BELOW[level], child) for child in each.children]
    return reached


def sources(cited):
    return [[source.session, source.id] for source in cited.sources]


def _statement(fact):
    times = {"valid_from": _time(fact.valid_from), "valid_to": _time(fact.valid_to)}
    return {"text": fact.text, "kind": fact.kind, "key": fact.key, **times}


def _time(moment):
    return moment and moment.isoformat()
