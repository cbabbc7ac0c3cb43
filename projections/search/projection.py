"""The search projection: it indexes events and chunk summaries, and drops them when they expire."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from memfold.engine.archive.interface import Removal
from memfold.engine.events import SCOPE_SESSION, Event, fingerprint
from memfold.engine.fold.projection import TIMER, Fold, Projection
from memfold.engine.formats.messages import Message, flatten
from memfold.engine.settings import Policy
from memfold.engine.times import DAY, NEVER
from memfold.projections.facts.projection import FACTS_CHANGED
from memfold.projections.facts.table import Row
from memfold.projections.line import Line
from memfold.projections.reading.voice import spoken
from memfold.projections.search import index, passages
from memfold.projections.search.index import Voice
from memfold.projections.settings import tuning
from memfold.projections.summaries.projection import SUMMARISED
from memfold.projections.summaries.tree import Node
from memfold.projections.text.terms import terms
from memfold.projections.work_state.instructions import Instructions
from memfold.projections.work_state.projection import REPLACED, REWOUND

SPEAKER = "@"
_MESSAGE_CHARACTERS, _TOOL_CHARACTERS = 200_000, 20_000
_USERS_PASSAGES = 16
"""To embed of one message. A longer one is a paste."""
_WORTH_EMBEDDING = 40
"""In bytes: about as many characters of English. Other scripts say as much in fewer characters, and as many bytes."""


def text_of(event: Event) -> str:
    """An event as it is searched and recalled. Of a very long text, only the start and the end are."""
    message = event.message
    if not message.role:
        return ""
    said = spoken(message.text) if message.role == "user" and message.text.startswith("<") else message.text
    parts = [_ends(said, _MESSAGE_CHARACTERS)]
    parts += [f"{call.name}({_ends(flatten(call.arguments), _TOOL_CHARACTERS)})" for call in message.calls]
    parts += [_ends(result.text, _TOOL_CHARACTERS) for result in message.results]
    text = "\n".join(filter(None, parts)).strip()
    return f"{message.name}: {text}" if text and message.name else text


def expiry(event: Event, policy: Policy) -> int:
    lifetimes = tuning(policy).lifetimes
    days = lifetimes.tool_output if event.message.results else lifetimes.message
    return event.logged + int(days * DAY) if days else NEVER


def _ends(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit * 3 // 4]} … {text[-limit // 4 :]}"


def summary_text(found: list[Line]) -> str:
    return "\n".join(line.text for line in found)


def speaker(term: str) -> str:
    """The term under which what someone said is indexed."""
    return SPEAKER + term


def labels(meta: Mapping[str, Any]) -> list[str]:
    """The terms under which each value of `meta` is indexed. 2.0 is 2, as it is in JSON."""
    values = {key: int(value) if type(value) is float and value.is_integer() else value for key, value in meta.items()}
    return [f"={fingerprint(msgspec.json.encode(pair, order='sorted')).hex()}" for pair in values.items()]


def voice_of(message: Message) -> Voice:
    if message.role == "assistant":
        return Voice.ASSISTANT if message.text.strip() else Voice.CALL
    return Voice[message.role.upper()]


def embedded_passages(text: str, voice: Voice) -> dict[int, str]:
    """By offset. What an assistant says is long and costs most, and its start says what it is about."""
    if voice not in (Voice.USER, Voice.ASSISTANT, Voice.RECORD):
        return {0: text}
    spans = passages.split(text)[: _USERS_PASSAGES if voice == Voice.USER else 1]
    return {start: text[start:stop] for start, stop in spans}


class Search(Projection):
    name = "search"
    version = 7
    schema = index.SCHEMA

    def apply(self, fold: Fold, event: Event) -> None:
        if event.session != SCOPE_SESSION:
            if event.message.role != "system":  # While it is in force, every context has it.
                self._event(fold, event)
        elif event.kind == REPLACED:
            self._event(fold, event.data)
        elif event.kind == REWOUND:
            self._rewind(fold, *event.data)
        elif event.kind == SUMMARISED:
            self._chunk(fold, *event.data)
        elif event.kind == FACTS_CHANGED:
            self._facts(fold, event.data)
        elif event.kind == TIMER:
            self._expire(fold)

    def _event(self, fold: Fold, event: Event) -> None:
        message = event.message
        if not (words := terms(text := text_of(event))):
            return
        if message.name and message.role in ("user", "assistant"):
            words += map(speaker, terms(message.name)[:3])
        words += labels(event.meta)
        expires = expiry(event, fold.policy)
        fold.cache["soonest"] = min(expires, fold.cache.get("soonest", NEVER))
        voice = voice_of(message)
        id = index.add(fold, index.EVENTS, words, event.session, event.position, event.time, expires, voice)
        if tuning(fold.policy).embed_messages and message.text and voice not in (Voice.TOOL, Voice.SYSTEM):
            _embed(fold, id, text, voice)

    def _rewind(self, fold: Fold, session: str, start: int, instructions: Instructions) -> None:
        """Drops the system messages that had not been replaced by position `start`."""
        index.flush(fold)
        sql = """SELECT id, position FROM documents INDEXED BY documents_by_name
            WHERE scope_id = ? AND name = ? AND voice = ?"""
        found = fold.db.run(sql, (fold.scope_id, session, int(Voice.SYSTEM))).fetchall()
        index.remove(fold, [id for id, position in found if position >= start or position in instructions.positions])

    def _chunk(self, fold: Fold, node: Node, expires: int) -> None:
        index.flush(fold)
        index.remove(fold, index.named(fold, index.SUMMARIES, node.key))
        if node.span and (text := summary_text(node.lines)):
            fold.cache["soonest"] = min(expires, fold.cache.get("soonest", NEVER))
            voice = Voice.MODEL_SUMMARY if any(line.written for line in node.lines) else Voice.SUMMARY
            id = index.add(fold, index.SUMMARIES, terms(text), node.key, 0, node.span.last_time, expires, voice)
            _embed(fold, id, text, voice)

    def _facts(self, fold: Fold, changed: dict[str, Row | None]) -> None:
        """A fact's document has, in place of a position, a hash of all that it is made from."""
        index.flush(fold)
        for id, row in changed.items():
            if not row:
                index.remove(fold, index.named(fold, index.FACTS, id))
                fold.cache.setdefault("sweep", set()).add(index.FACTS)
                continue
            important = row.importance >= tuning(fold.policy_at(row.seq)).vector_importance
            worth = important and len(row.text.encode()) >= _WORTH_EMBEDDING and not (row.uncertain or row.sensitive)
            marks, embedded_until = labels(row.fact().meta), row.expires if worth else 0
            made_from = int.from_bytes(
                fingerprint(row.key or "", row.text, f"{row.valid_from} {embedded_until}", *marks, size=6)
            )
            if not index.named(fold, index.FACTS, id, made_from):
                index.remove(fold, index.named(fold, index.FACTS, id))
                words = terms(f"{row.key or ''} {row.text}") + marks
                document = index.add(fold, index.FACTS, words, id, made_from, row.valid_from, NEVER, Voice.FACT)
                if worth:
                    _embed(fold, document, row.text, Voice.FACT, embedded_until)

    def _expire(self, fold: Fold) -> None:
        """By whole days, so that which documents are gone does not depend on when the timer was set."""
        index.flush(fold)
        sql = "SELECT id FROM documents WHERE scope_id = ? AND expires <= ?"
        index.remove(fold, [id for (id,) in fold.db.run(sql, (fold.scope_id, fold.clock // DAY * DAY)).fetchall()])
        fold.cache["sweep"] = set(index.LANES)
        soonest = fold.db.value("SELECT min(expires) FROM documents WHERE scope_id = ?", fold.scope_id)
        fold.cache["soonest"] = soonest or NEVER

    def flush(self, fold: Fold) -> None:
        index.flush(fold)
        for lane in fold.cache.pop("sweep", ()):
            index.sweep(fold, lane)
        if (soonest := fold.cache.pop("soonest", NEVER)) < NEVER:
            fold.set_timer("expire", min(-(-soonest // DAY) * DAY, fold.timer("expire") or NEVER))

    def on_removal(self, fold: Fold, removal: Removal) -> None:
        """No event is wanted again. The work state says which system messages are replaced after all."""
        for position in [None] if removal.positions is None else removal.positions:
            index.remove(fold, index.named(fold, index.EVENTS, removal.session or "", position))
        if removal.cause in ("erased", "rewritten"):  # Otherwise its terms can wait for the next expiry.
            fold.cache["sweep"] = set(index.LANES)

    def to_compare(self, fold: Fold) -> Mapping[str, Iterable[Any]]:
        """Ids and blocks follow the order in which documents came and went, and a timer may be early."""
        run, scope_id = fold.db.run, fold.scope_id
        timers = "SELECT * FROM _timers WHERE scope_id = ? AND projection != ?"
        return dict.fromkeys(("unsealed", "blocks", "postings", "embedded"), ()) | {
            "documents": index.contents(fold),
            "lanes": run("SELECT lane, live, length FROM lanes WHERE scope_id = ? AND live", (scope_id,)),
            "_timers": run(timers, (scope_id, self.name)),
        }


def _embed(fold: Fold, document: int, text: str, voice: Voice, until: int = NEVER) -> None:
    found = embedded_passages(text, voice).items()
    rows = [(fold.scope_id, document, at, fingerprint(part), until) for at, part in found]
    fold.db.run_many("INSERT INTO embedded VALUES (?, ?, ?, ?, ?)", rows)


def size(fold: Fold) -> int:
    return sum(index.lane_state(fold, lane).live for lane in index.LANES)


def to_embed(fold: Fold) -> dict[tuple[int, int], bytes]:
    """By document and offset, the hash of each passage that should have an embedding. What users said comes first."""
    sql = "SELECT id, start, hash FROM embedded JOIN documents USING (scope_id, id) WHERE scope_id = ? AND until > ?"
    rows = fold.db.run(f"{sql} ORDER BY voice = {Voice.ASSISTANT:d}, id DESC", (fold.scope_id, fold.clock))
    return {(id, start): hash for id, start, hash in rows}


def embedding_shape(fold: Fold) -> tuple[object, ...]:
    """It changes when `to_embed` does, and costs less."""
    sql = "SELECT count(*), total(id), max(hash) FROM embedded WHERE scope_id = ? AND until > ?"
    return tuple(fold.db.run(sql, (fold.scope_id, fold.clock)).fetchone())
