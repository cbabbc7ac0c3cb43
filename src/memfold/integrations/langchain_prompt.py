"""A context as LangChain's messages, with what other middleware has edited, removed or added."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages

from memfold import Unavailable
from memfold.engine.formats.excerpts import Cut, was_cut
from memfold.engine.formats.messages import OPEN, Item, as_memory, cost, shorten
from memfold.engine.secrets import MASK
from memfold.engine.tokens import Counter, estimate
from memfold.integrations import pairing
from memfold.integrations.langchain_thread import Logged, Mirror, as_chat, hash_of, outline

_RULES = "Rules and preferences from earlier in this conversation:"
_RULES_SHARE = 4


class Request:
    """The messages that the model would get without memfold, as changes to those of the thread."""

    def __init__(self, thread: Sequence[BaseMessage], sent: Sequence[BaseMessage]) -> None:
        self._thread = {str(message.id): message for message in thread}
        pairs = dict(pairing.pairs(_message_texts(thread), _message_texts(sent)))
        self._sent = [(pairs.get(index), message) for index, message in enumerate(sent)]
        self._versions = {id: message for id, message in self._sent if id}

    @property
    def masked(self) -> dict[str, BaseMessage]:
        """The versions that lack some of the thread's words. Memory must not learn those, or it would repeat them."""
        return {
            id: version
            for id, version in self._versions.items()
            if version is not (own := self._thread[id])
            and (own.text not in version.text or getattr(own, "tool_calls", 0) != getattr(version, "tool_calls", 0))
        }

    def added_tokens(self, mirror: Mirror, count: Counter) -> int:
        added = (message for messages in self._added(mirror).values() for message in messages)
        return sum(cost(item, count) for message in added for item in as_chat(message))

    def _added(self, mirror: Mirror) -> dict[str | None, list[BaseMessage]]:
        """The messages that are not logged, by the id of the one that they follow. None stands for the start."""
        added: dict[str | None, list[BaseMessage]] = defaultdict(list)
        after = None
        for id, message in self._sent:
            if id is None or id in mirror.in_front:
                added[after].append(message)
            else:
                after = id
        return added

    def prompt(self, items: list[Item], mirror: Mirror, whole: bool, room: int) -> list[Any]:
        """What the context shows unchanged is sent as it was, with what only its provider understands.

        If the thread is `whole`, a message that it lacks has been removed. If not, it is of an earlier run.
        """
        shown: list[tuple[str | None, Any]] = []
        for item, source in zip(items, _sources(items, mirror.logged), strict=True):
            if source and source.message in self._versions:
                shown.append((source.message, _version(item, source, self._versions[source.message])))
            elif not (source and (source.message in self._thread or source.message in mirror.removed)):
                answers_shown = item.get("tool_call_id") and not source and shown and shown[-1][0]
                if not whole or _is_note(item) or answers_shown:  # The last stands in for a result.
                    shown.append((None, {"content": "", **item}))
        if len(shown) < len(items):
            start = next((index for index, (id, _) in enumerate(shown) if id), len(shown))
            shown[start:start] = [(None, note) for note in _rules_missing(shown, mirror, room // _RULES_SHARE)]
        added, ids = self._added(mirror), [id for id, _ in shown]
        first = next((index for index, id in enumerate(ids) if id), len(ids))
        last_of = {id: index for index, id in enumerate(ids) if id}
        following: dict[int, list[Any]] = defaultdict(list)
        for id, messages in added.items():
            following[last_of[id] if id in last_of else first - 1] += messages
        prompt = following[-1]
        for index, (_, message) in enumerate(shown):
            prompt += [message, *following[index]]
        return convert_to_messages(prompt)


def _rules_missing(shown: list[tuple[str | None, Any]], mirror: Mirror, room: int) -> list[Item]:
    """A note of the rules in messages that were trimmed away. The context has left it to those to state them."""
    try:
        rules = [fact for fact in mirror.memory.facts() if fact.kind in ("rule", "preference")]
    except Unavailable:
        return []
    ids = {id for id, _ in shown}
    sent = {each.event for each in mirror.logged if each.message in ids}
    notes = "\n".join(str(message["content"]) for id, message in shown if not id)
    lines: list[str] = []
    for rule in reversed(rules):
        own = {source.id for source in rule.sources if source.session == mirror.session.id}
        if own and own.isdisjoint(sent) and rule.text not in notes and (room := room - estimate(rule.text)) > 0:
            lines.insert(0, f"- {rule.text}")
    return [as_memory("\n".join([_RULES, *lines]))] if lines else []


def _is_note(item: Item) -> bool:
    return isinstance(item.get("content"), str) and item["content"].startswith(OPEN)


def _version(item: Item, source: Logged, version: BaseMessage) -> Any:
    """The request's version of a message, shortened if the context has shortened it."""
    if len(now := as_chat(version)) > 1 or (source.masked and hash_of(now[0]) != source.hash):
        return {"content": "", **item}
    if hash_of(item) == source.hash:
        return version
    if hash_of(now[0]) != source.hash:
        item = shorten(now[0], Cut(len(str(item)) // 2, source.event))
    return {"content": "", **item}


def _sources(items: list[Item], logged: list[Logged]) -> list[Logged | None]:
    """The event behind each message of a context, which keeps their order."""
    found: list[Logged | None] = []
    end = len(logged)
    for item in reversed(items):
        same, like = hash_of(item), outline(item)
        changed = len(like) > 1 or was_cut(item) or MASK in str(item)
        places = () if _is_note(item) else reversed(range(end))
        place = next((at for at in places if logged[at].hash == same or (changed and logged[at].outline == like)), None)
        found.append(None if place is None else logged[place])
        end = end if place is None else place
    return found[::-1]


def _message_texts(messages: Sequence[BaseMessage]) -> list[pairing.MessageText]:
    return [pairing.MessageText(str(message.id), message.type, message.text) for message in messages]
