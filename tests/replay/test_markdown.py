"""Markdown memory, in and out."""

from pathlib import Path

import pytest
from support import run

from memfold.replay.transcripts import markdown

NOTES = """\
---
name: shop
---
# The shop

<!-- Keep this short. -->
@AGENTS.md

## Rules
- **Never** edit the ledger
  tables.
- Before a commit:
  1. run `ruff check **/*.py`
  2. sort the changelog

## Frontend
Start it with

```sh
pnpm dev
```

| Service | Port |
|---|---|
| Staging | 5433 |
"""
TEXTS = [
    "Never edit the ledger tables.",
    "Before a commit: run `ruff check **/*.py`",
    "Before a commit: sort the changelog",
    "Frontend: Start it with: `pnpm dev`",
    "Frontend: Service: Staging; Port: 5433",
]


@pytest.fixture
def load(memory, url):
    def load(data, code=0):
        Path("CLAUDE.md").write_bytes(data if isinstance(data, bytes) else data.encode())
        return run("import", "CLAUDE.md", "--store", url, code=code).output

    return load


def held(memory):
    return {fact.text for fact in memory.facts()}


def test_each_note_keeps_the_heading_and_lead_in_that_it_needs():
    notes = markdown.notes(NOTES)
    assert [note.text for note in notes] == TEXTS
    assert [note.kind for note in notes] == ["rule"] * 3 + ["fact"] * 2


def test_a_long_paragraph_is_cut_between_sentences():
    text = " ".join(f"Service {number} listens on its own port." for number in range(40))
    parts = [note.text for note in markdown.notes(text)]
    assert " ".join(parts) == text and max(map(len, parts)) <= 400


def test_the_facts_follow_the_file(memory, load):
    load(NOTES)
    assert held(memory) == set(TEXTS)
    assert "0 events added" in load(b"\xef\xbb\xbf" + NOTES.replace("\n", "\r\n").encode())
    for _ in range(2):
        assert "withdrew" in load(NOTES.replace("5433", "6000"))
        assert held(memory) == {text.replace("5433", "6000") for text in TEXTS}
        load(NOTES)
        assert held(memory) == set(TEXTS)


def test_what_a_user_withdrew_or_erased_does_not_come_back(memory, load):
    load(NOTES)
    ids = {fact.text: fact.id for fact in memory.facts()}
    memory.withdraw(ids[TEXTS[0]])
    memory.forget(fact=ids[TEXTS[1]])
    load(NOTES)
    assert held(memory) == set(TEXTS[2:])


def test_a_file_that_cannot_be_read_withdraws_nothing(memory, load):
    load(NOTES)
    assert "UTF-8" in load(NOTES.encode("utf-16"), code=1)
    assert "at most" in load("x" * 1_000_001, code=1)
    assert held(memory) == set(TEXTS)


def test_what_is_printed_reads_back_the_same(memory, url):
    stated = {
        "Never edit the ledger.": "rule",
        "# is a comment": "fact",
        "1. Go first": "decision",
        "@me": "preference",
    }
    for text, kind in stated.items():
        memory.remember(text, kind)
    printed = run("facts", "--markdown", "--store", url).stdout
    assert {note.text: note.kind for note in markdown.notes(printed)} == stated
