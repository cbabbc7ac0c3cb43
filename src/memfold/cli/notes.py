"""Importing a Markdown file of notes, so that the scope's facts follow the file."""

from pathlib import Path

from memfold import Memory
from memfold.client.operator import Operator
from memfold.embedded.projects import project_scope
from memfold.engine.events import SCOPE_SESSION, TAKEN, fingerprint
from memfold.engine.redis.log import Draft
from memfold.projections import questions
from memfold.projections.reading.statement import REMEMBER, STATED_IMPORTANCE, WITHDRAW
from memfold.replay.transcripts import markdown
from memfold.replay.transcripts.importer import Imported

_TAKEN_OUT = "-out"
"""Added to the id of a note's event, it is the id of the withdrawal that says the file has the note no more."""


def import_notes(memory: Memory, path: Path, report: Imported) -> None:
    """Each note becomes a fact. One that has left the file since the last import is withdrawn."""
    report.files += 1
    try:
        if path.stat().st_size > markdown.LARGEST:
            raise ValueError(f"notes may have at most {markdown.LARGEST:,} bytes")
        notes = {note.text: note for note in markdown.notes(path.read_text(encoding="utf-8-sig"))}
    except (OSError, ValueError) as error:
        cause = "it is not UTF-8; save it as that" if isinstance(error, UnicodeError) else error
        report.problems.append(f"{path}: {cause}")
        return
    operator, name = Operator(memory), _name(memory, path)
    prefix = f"note-{fingerprint(name, size=4).hex()}-"
    ids = _unended(operator, [f"{prefix}{fingerprint(text).hex()}" for text in notes])
    drafts = [
        Draft(REMEMBER, _stated(note), id, None, {"file": name}) for id, note in zip(ids, notes.values(), strict=True)
    ]
    verdicts = operator.judge(SCOPE_SESSION, drafts)
    new = [draft for draft, verdict in zip(drafts, verdicts, strict=True) if verdict in TAKEN]
    if gone := _withdraw_others(memory, prefix, set(ids)):
        report.notes.append(f"{path}: withdrew what it says no longer ({gone:,})")
    operator.write(SCOPE_SESSION, new)
    report.added += len(new)
    report.erased += verdicts.count("erased")
    report.known += len(drafts) - len(new) - verdicts.count("erased")
    if not notes:
        report.notes.append(f"{path}: it holds no notes")


def _stated(note: markdown.Note) -> dict[str, object]:
    return {"text": note.text, "kind": note.kind, "key": None, "importance": STATED_IMPORTANCE}


def _name(memory: Memory, path: Path) -> str:
    """A file of the scope's own repository has the same name in every clone."""
    whole = path.parent.resolve() / path.name
    top = next((folder for folder in whole.parents if (folder / ".git").exists()), None)
    return str(whole.relative_to(top) if top and Operator(memory).own and project_scope(top) == memory.scope else whole)


def _unended(operator: Operator, ids: list[str]) -> list[str]:
    """A note that was taken out and is back gets a new id, since its old event stays withdrawn."""
    while True:
        verdicts = operator.judge(SCOPE_SESSION, [Draft(WITHDRAW, {}, id + _TAKEN_OUT) for id in ids])
        if "conflict" not in verdicts:
            return ids
        ids = [f"{id}+" if verdict == "conflict" else id for id, verdict in zip(ids, verdicts, strict=True)]


def _withdraw_others(memory: Memory, prefix: str, kept: set[str]) -> int:
    """Those of the file's facts that nobody has stated elsewhere."""
    operator, withdrawals = Operator(memory), []
    for fact in memory.facts():
        if all(source.id.startswith(prefix) and source.id not in kept for source in fact.sources):
            _, ends = operator.ask(questions.Correctable(fact.id))
            said = {"text": "It was taken out of its file.", "ends": ends}
            withdrawals.append(Draft(WITHDRAW, said, fact.sources[0].id + _TAKEN_OUT))
    operator.write(SCOPE_SESSION, withdrawals)
    return len(withdrawals)
