"""Memory that is kept as Markdown, such as CLAUDE.md, AGENTS.md and MEMORY.md: reading its notes, and writing facts."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from msgspec import Struct

from memfold.projections.reading import extraction
from memfold.projections.results import Fact

SUFFIXES = (".md", ".markdown", ".mdc")
LARGEST = 1_000_000
"""In bytes. Clients warn of such files at a twentieth of that."""

_HEADINGS = {"rule": "Rules", "preference": "Preferences", "decision": "Decisions", "fact": "Facts"}
_KINDS = {heading.lower(): kind for kind, heading in _HEADINGS.items()}
_SAYS_NOTHING = {*_KINDS, "notes", "memory", "general", "overview", "guidelines", "instructions", "important"}
_FRONT_MATTER = re.compile(r"\A---\n(?:\w[\w-]*:.*\n)(?:.*\n)*?---\n")
_SENTENCE_END = re.compile(r"(?<=[.!?。]) (?=[A-Z`*])")
_CHECKBOX = re.compile(r"\[[ xX]\] ")
_STARTS_A_BLOCK = re.compile(r"[#>+*<`~=_@\[-]|\d+[.)]")
_LONGEST = 400
"""In characters: what a briefing shows of a fact."""


class Note(Struct, frozen=True):
    """An item, paragraph, table row or block of code. `text` is its `words`, after the heading or lead-in they need."""

    text: str
    words: str
    heading: str
    line: int
    prose: bool

    @property
    def kind(self) -> str:
        return _KINDS.get(self.heading.lower()) or (extraction.kind_of(self.words) if self.prose else "fact")


def notes(markdown: str) -> list[Note]:
    text = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), markdown)
    blocks = SyntaxTreeNode(MarkdownIt().enable("table").parse(text)).children
    found, headings, section = list[Note](), dict[str, str](), list[SyntaxTreeNode]()

    def close_section() -> None:
        topics = [each for each in headings.values() if each and each.lower() not in _SAYS_NOTHING]
        for words, lead, line, prose in _of_blocks(section, ""):
            text = ": ".join(filter(None, [" / ".join(topics[-2:]), lead, words]))
            found.append(Note(text, words, next(reversed(headings.values()), ""), line, prose))
        section.clear()

    for block in blocks:
        if block.type != "heading":
            section.append(block)
            continue
        close_section()
        headings = {level: title for level, title in headings.items() if level < block.tag}
        is_title = block is blocks[0] and block.tag == "h1" and _words(block).lower() not in _KINDS
        headings[block.tag] = "" if is_title else _words(block).rstrip(":")
    close_section()
    return found


@lru_cache(maxsize=32)
def wordings(markdown: str) -> frozenset[str]:
    """Of its notes, both as they are imported and as they stand in the file."""
    return frozenset(each for note in notes(markdown) for each in (note.text, note.words))


def _of_blocks(blocks: list[SyntaxTreeNode], outer: str) -> Iterator[tuple[str, str, int, bool]]:
    """The words, lead-in and line of each note, and whether it is prose. "Before a commit:" leads into what follows."""
    lead = outer
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        line = block.map[0] + 1 if block.map else 0
        if block.type in ("paragraph", "heading"):
            *parts, last = _joined(_SENTENCE_END.split(_words(block)))
            label = last.endswith(":") or (" " not in last.strip() and block.level > 0)
            leads = following is not None and (following.type == "fence" or (label and following.type != "paragraph"))
            yield from ((each, outer, line, True) for each in [*parts, *([] if leads else [last])] if each)
            lead = ": ".join(filter(None, [outer, last.rstrip(":.")])) if leads else outer
            continue
        if block.type in ("fence", "code_block"):
            if rows := [" ".join(row.split()) for row in block.content.splitlines() if row.strip()]:
                yield from ((each, lead, line, False) for each in _joined(f"`{row}`" for row in rows))
        elif block.type == "table":
            names, *table = (
                [_words(cell) for cell in row.children] for part in block.children for row in part.children
            )
            for row in filter(any, table):
                cells = (f"{name}: {cell}" if name else cell for name, cell in zip(names, row, strict=False) if cell)
                yield "; ".join(cells), lead, line, False
        else:
            yield from _of_blocks(block.children, lead)
        lead = lead if block.type == "list_item" else outer


def _words(block: SyntaxTreeNode) -> str:
    """On one line, with no bold type. A line that only names another file to load has none."""
    text = " ".join("".join(child.content for child in block.children).replace("\u00a0", " ").split())
    text = re.sub(r"`[^`]*`|(?<![\w/*])\*\*(?=\S)(.{1,200}?)\*\*(?![\w/*])", lambda each: each[1] or each[0], text)
    if all(word.startswith("@") for word in text.split()):
        return ""
    return (text[4:] if _CHECKBOX.match(text) else text).removeprefix("\\")


def _joined(pieces: Iterable[str]) -> Iterator[str]:
    """As few texts as a briefing can show whole."""
    text = ""
    for piece in pieces:
        if text and len(text) + len(piece) >= _LONGEST:
            yield text
            text = ""
        text += f" {piece}" if text else piece
    yield text


def written(facts: Iterable[Fact]) -> str:
    """A list for each kind, which `notes` reads back. It has no dates or ids, so it changes only when the facts do."""
    sure, lists = [fact for fact in facts if fact.pinned or not fact.uncertain], []
    for kind, heading in _HEADINGS.items():
        texts = dict.fromkeys(" ".join(fact.text.split()) for fact in sure if fact.kind == kind)
        if items := [f"- \\{text}" if _opens_a_block(text) else f"- {text}" for text in texts]:
            lists.append("\n".join([f"## {heading}", "", *items]))
    return "\n\n".join(lists)


def _opens_a_block(text: str) -> bool:
    """Whether a reader would take it for a heading, a list, HTML or a file to load, and not for words."""
    return bool(_STARTS_A_BLOCK.match(text)) and [note.words for note in notes(f"- {text}")] != [text]
