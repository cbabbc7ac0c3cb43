"""Finding what an agent must repeat exactly: ids, paths, dates, versions, names in code."""

import re
import string
from functools import lru_cache

_SPLIT = bytes(b if chr(b) in string.ascii_letters + string.digits + "_./#@~-" else ord(" ") for b in range(256))
_NOT_NAMES = re.compile(r"\\[nrt]|\"\w+\": ?")
# The line number that grep puts after a path, and the hour that is left of a timestamp once its colons split it.
_TRAILER = re.compile(r"(\.[A-Za-z]{1,5})-\d+(?:-.*)?$|(\d{4}-\d\d-\d\d)T\d\d$", re.S)


@lru_cache(maxsize=8192)
def _name(word: bytes) -> str:
    name = _TRAILER.sub(r"\1\2", word.decode()).rstrip("./-#@~").lstrip("-")
    if not 4 <= len(name) <= 160 or name.replace("-", "").isalpha() or not name.strip("._/#"):
        return ""
    return name


def identifiers(text: str) -> list[str]:
    """In order of first appearance. The field names of JSON are not identifiers."""
    if '":' in text or "\\" in text:
        text = _NOT_NAMES.sub(" ", text)
    words = text.encode(errors="replace").translate(_SPLIT).split()
    found = dict.fromkeys(map(_name, [word[:200] for word in words if not word.isalpha()]))
    found.pop("", None)
    return list(found)
