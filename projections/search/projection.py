"""The search projection: it indexes events and chunk summaries, and drops them when they expire."""

from msgspec import Struct

from memfold.engine.events import SCOPE_SESSION, Event, fingerprint
from memfold.engine.fold.projection import TIMER, Fold, Projection
from memfold.engine.formats.messages import flatten
from memfold.engine.settings import Policy
from memfold.engine.times import DAY, NEVER
from memfold.projections.search import index
from memfold.projections.summaries.lines import Line
from memfold.projections.summaries.projection import SUMMARISED
from memfold.projections.text.prose import spoken
from memfold.projections.text.terms import terms

_MESSAGE_CHARACTERS, _TOOL_CHARACTERS = 200_000, 20_000


class Collection(Struct, array_like=True):
    due: int = NEVER


def text_of(event: Event) -> str:
    """An event as it is searched and recalled. Of a very long text, only the start and the end are."""
    message = event.message
    if message.role in ("", "system"):
        return ""
    said = spoken(message.text) if message.role == "user" and message.text.startswith("<") else message.text
    parts = [_ends(said, _MESSAGE_CHARACTERS)]
    parts += [f"{call.name}({_ends(flatten(call.arguments), _TOOL_CHARACTERS)})" for call in message.calls]
    parts += [_ends(result.text, _TOOL_CHARACTERS) for result in message.results]
    text = "\n".join(filter(None, parts)).strip()
    return f"{message.name}: {text}" if text and message.name else text


def expiry(event: Event, policy: Policy) -> int:
    return event.logged + int(
        (policy.lifetimes.tool_output if event.message.results else policy.lifetimes.message) * DAY
    )


def _ends(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit * 3 // 4]} … {text[-limit // 4 :]}"


def summary_text(found: list[Line]) -> str:
    return "\n".join(line.text for line in found)


def speaker(term: str) -> str:
    """The term under which what someone said is indexed."""
    return f"@{term}"


class Search(Projection):
    name = "search"
    schema = f"""{index.SCHEMA};
        CREATE TABLE summary_documents (
            scope_id INTEGER, key TEXT, id INTEGER, PRIMARY KEY (scope_id, key)) WITHOUT ROWID
    """

    def apply(self, fold: Fold, event: Event) -> None:
        if event.kind == TIMER:
            self._collect(fold)
        elif event.kind == SUMMARISED:
            node, expires = event.data
            key = (fold.scope_id, node.key)
            if (old := fold.db.value("SELECT id FROM summary_documents WHERE scope_id=? AND key=?", *key)) is not None:
                index.remove(fold, [old])
            text = summary_text(node.lines)
            id = self._add(fold, index.SUMMARIES, terms(text), node.key, 0, node.span.last_time, expires)
            fold.db.run("REPLACE INTO summary_documents VALUES (?, ?, ?)", (*key, id))
            if text:
                fold.db.run("INSERT INTO embedded VALUES (?, ?, ?)", (fold.scope_id, id, fingerprint(text)))
        elif event.session != SCOPE_SESSION and event.message.role not in ("", "system"):
            message = event.message
            if not (words := terms(text := text_of(event))):
                return
            if message.name and message.role in ("user", "assistant"):
                words += map(speaker, terms(message.name)[:3])
            expires = expiry(event, fold.policy)
            id = self._add(fold, index.EVENTS, words, event.session, event.position, event.time, expires)
            if fold.policy.embed_messages and message.text and not message.results:
                fold.db.run("INSERT INTO embedded VALUES (?, ?, ?)", (fold.scope_id, id, fingerprint(text)))

    def flush(self, fold: Fold) -> None:
        index.flush(fold)

    def _add(self, fold: Fold, lane: int, words: list[str], name: str, position: int, time: int, expires: int) -> int:
        self._collect_by(fold, expires)
        return index.add(fold, lane, words, name, position, time, expires)

    def _collect_by(self, fold: Fold, expires: int) -> None:
        """At most one pass a day, unless lifetimes are shorter than that."""
        collection, due = fold.state(self.name, "", Collection), expires + min(DAY, expires - fold.now)
        if due < collection.due:
            collection.due = due
            fold.set_timer("expire", due)

    def _collect(self, fold: Fold) -> None:
        index.flush(fold)
        run, scope_id = fold.db.run, fold.scope_id
        expired = run("SELECT id, name FROM documents WHERE scope_id=? AND expires<=?", (scope_id, fold.now)).fetchall()
        index.remove(fold, [id for id, _ in expired])
        index.sweep(fold)
        names = [(scope_id, name) for id, name in expired if index.lane_of(id) == index.SUMMARIES]
        fold.db.run_many("DELETE FROM summary_documents WHERE scope_id = ? AND key = ?", names)
        fold.state(self.name, "", Collection).due = NEVER
        if (
            soonest := fold.db.value("SELECT min(expires) FROM documents WHERE scope_id = ?", scope_id) or NEVER
        ) < NEVER:
            self._collect_by(fold, soonest)
