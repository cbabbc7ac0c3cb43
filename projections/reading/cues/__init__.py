"""Each language's cue words, from the TOML files beside this one.

`triggers` are words of which a sentence must have one to be looked at. `parts` are pieces of patterns, used as
`{name}`. `cues` are the patterns of `Language`. `shapes` are tried in order at the start of a sentence, and a group
`key` marks one that is about an attribute of the speaker.

Before a shape may stand an `opener`, a `decree` ("House rule:") or an `aside` ("Guess what,"). After a sentence that
sets a `task`, a rule is for that task unless it points `beyond` it.
"""

import re
import tomllib
from functools import cache
from importlib import resources

_LANGUAGES = ("en", "de", "es", "fr", "ko", "zh")
_WORD = re.compile(r"\w+")
_NOTHING = "(?!)"


class Language:
    def __init__(self, source: str) -> None:
        data = tomllib.loads(source)
        cues = data["cues"]

        def compiled(pattern: str) -> re.Pattern[str]:
            for name, part in data.get("parts", {}).items():
                pattern = pattern.replace(f"{{{name}}}", part)
            return re.compile(pattern, re.I)

        def cue(name: str) -> re.Pattern[str]:
            return compiled(cues.get(name, _NOTHING))

        self._triggers = frozenset(data["triggers"].split())
        self._spaced = any(map(str.isascii, self._triggers))
        self.opener = compiled(rf"(?:(?:{cues.get('opener', _NOTHING)})[\s,:!—–-]*+){{0,4}}")
        self.polite, self.remember = cue("polite"), cue("remember")
        self.unsure, self.passing = cue("unsure"), cue("passing")
        self.strong, self.weak = cue("strong"), cue("weak")
        self.withdraws, self.replaces, self.negation = cue("withdraws"), cue("replaces"), cue("negation")
        self.lead_in, self.pointer = cue("lead_in"), cue("pointer")
        self.decree, self.aside, self.reason = cue("decree"), cue("aside"), cue("reason")
        self.task, self.beyond = cue("task"), cue("beyond")
        self.finished = cue("finished")
        self.shapes: list[tuple[str, re.Pattern[str]]] = [
            (shape["kind"], compiled(pattern)) for shape in data["shapes"] for pattern in shape["patterns"]
        ]

    def triggered(self, lower: str, words: list[str]) -> bool:
        if self._spaced:
            return not self._triggers.isdisjoint(words)
        return not lower.isascii() and any(map(lower.__contains__, self._triggers))


@cache
def languages() -> list[Language]:
    return [Language((resources.files(__name__) / f"{code}.toml").read_text("utf-8")) for code in _LANGUAGES]


def triggered(text: str) -> list[Language]:
    """The languages that may have something to find in `text`."""
    lower = text.lower()
    words = _WORD.findall(lower)
    return [language for language in languages() if language.triggered(lower, words)]
