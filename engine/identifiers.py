"""Finding what an agent must repeat exactly: ids, paths, dates, versions, names in code."""

import re

_CANDIDATE = re.compile(r"(?<![\w./#@~-])(?=[\w@~-]*+[./#]|[A-Za-z@~-]*+[\d_])[\w./#@~-]{4,160}+(?![\w./#@~-])", re.A)
_ESCAPE = re.compile(r"\\[nrt]")
_FIELD = re.compile(r"\"\w+\": ?")


def identifiers(text: str) -> list[str]:
    """In order of first appearance. The field names of JSON are not identifiers."""
    if '":' in text:
        text = _FIELD.sub(" ", text)
    if "\\" in text:
        text = _ESCAPE.sub(" ", text)
    found: dict[str, None] = {}
    for word in _CANDIDATE.findall(text):
        word = word.rstrip("./-#@~").lstrip("-")
        if len(word) >= 4 and not word.replace("-", "").isalpha() and word.strip("._/#"):
            found[word] = None
    return list(found)
