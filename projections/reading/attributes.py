"""Things of which a speaker has one at a time, such as a home or a time zone, and the value that a sentence gives."""

import re
from functools import cache, lru_cache
from importlib import resources

from msgspec import Struct

from memfold.projections.text.terms import terms

_NAME = r"(?-i:[^\W\da-z])[\w'.-]*(?: (?-i:[^\W\da-z])[\w'.-]*)*"
_PLACE = rf"(?:the )?(?P<value>{_NAME}|[^\W\d]+)"
_I = r"\b(?:i|we|im|ive)(?:'ve|'m|'re| have| am| are)?(?: (?:just|now|recently|finally|currently|actually))*"
_MY = r"(?:\bmy (?:new |current )?|^\W*new )"
_IS = r"(?: is(?: now| actually)?|'s| (?:has )?changed(?: to|, it(?:'s| is))|:) "
_LANGUAGES = (
    "english|german|french|spanish|italian|portuguese|dutch|polish|russian|ukrainian|swedish|norwegian|danish|finnish"
    "|czech|greek|turkish|arabic|hebrew|hindi|chinese|mandarin|japanese|korean|thai|vietnamese|indonesian"
)
# For each attribute: whether people have only ever one, and the sentences that give it a value. Of any other, such as a
# phone number, a second value replaces the first only if the words say that something changed.
_ATTRIBUTES = {
    "home": (
        True,
        [
            rf"{_I} (?:live|living|moved|relocated)(?: house)?(?: back)?(?: from \w+)? (?:in|to) {_PLACE}",
            rf"\bich (?:(?:wohne|lebe) (?:jetzt |inzwischen )?in|bin .{{0,30}}nach(?=.{{2,30}}gezogen)) "
            rf"{_PLACE}(?: \w*gezogen)?",
            rf"\b(?:(?<!no )vivo en|me (?:he )?(?:mudado|mudé) a) {_PLACE}",
            rf"\bj(?:'|e |'ai )(?:habite|vis|déménagé) (?:maintenant )?(?:à|en|au) {_PLACE}",
            r"我(?:[现現]在|已[经經]|最近)?(?:住在|搬到)(?P<value>[^，。了]{2,8})",
            r"(?:私は|^)(?P<value>[^がはの]{1,12})に(?:住んで|引っ越しました)\w*",
            r"^(?!.{0,200}(?:친구|동생|부모님|[이가] ))(?:\S{1,30} ){0,10}?(?P<value>\S{1,20}?)"
            r"(?:에 (?:살아요|살고|삽니다)|으?로 이사(?:했|를 했| ?왔))\w*",
        ],
    ),
    "address": (
        True,
        [rf"(?:{_MY}(?:home )?address{_IS}|{_I} (?:live at|moved to) (?=\d+ \w))(?P<value>.{{0,60}}\d.{{0,100}})"],
    ),
    "time zone": (True, [rf"{_MY}time ?zone{_IS}(?P<value>\w+/\w+|(?-i:[A-Z]{{2}})\S*)"]),
    "favourite": (True, [rf"{_MY}favou?rite (?P<of>\w+){_IS}(?P<value>(?:\S+ ){{0,3}}\S+)$"]),
    "birthday": (True, [rf"{_MY}birthday{_IS}(?P<value>.{{0,60}}\d.{{0,100}})"]),
    "pronouns": (True, [rf"{_MY}pronouns are (?:now )?(?P<value>\w+/\w+)"]),
    "name": (False, [rf"(?:{_MY}name{_IS}|\bich heiße |\bme llamo |\bje m'appelle )(?P<value>{_NAME})"]),
    "form of address": (False, [rf"\bcall me (?P<value>{_NAME})"]),
    "phone": (False, [rf"{_MY}(?:(?:phone|mobile|cell)(?: number)?|number){_IS}(?P<value>[+(]?\d[\d ()-]+)"]),
    "email": (False, [rf"{_MY}e-?mail(?: address)?{_IS}(?P<value>[^\s@]{{1,64}}@\S+)"]),
    "employer": (False, [rf"{_I} (?:work|working) (?:at|for) (?P<value>{_NAME})"]),
    "contact": (False, [rf"{_MY}(?P<of>manager|boss|doctor|gp|dentist|landlord|accountant){_IS}(?P<value>{_NAME})"]),
    "language": (False, [rf"\b(?:answer|reply|respond)(?: to me)? in (?P<value>{_LANGUAGES})(?= from now on|\W*$)"]),
}
_PATTERNS = [
    (name, only_one, re.compile(pattern, re.I))
    for name, (only_one, patterns) in _ATTRIBUTES.items()
    for pattern in patterns
]
_ENGLISH = re.compile(r"(?i)\b(?:moved|relocated|live|living)\b")


class Attribute(Struct, frozen=True):
    name: str
    value: str
    only_one: bool
    rest: str
    """What the sentence says after the value."""


@lru_cache(maxsize=4096)
def attribute_in(text: str) -> Attribute | None:
    for name, only_one, pattern in _PATTERNS:
        if found := pattern.search(text):
            value = found["value"].casefold().rstrip(".! ")
            if name == "home" and _ENGLISH.search(text) and not (found["value"][0].isupper() or _size(value)):
                continue  # "I live in fear."
            of = found.groupdict().get("of") or ""
            return Attribute(f"{name} {of.lower()}".strip(), value, only_one, text[found.end() :])
    return None


def excludes(old: Attribute, new: Attribute, text: str) -> bool:
    """Whether both values cannot be true. One can move to Android, and live in both Leeds and England."""
    if old.value in new.value or new.value in old.value:
        return False
    if old.name != "home":
        return True
    if not _ENGLISH.search(text):  # The other languages' verbs are only said of homes.
        return (_size(old.value) or "town") == (_size(new.value) or "town")
    moved = "mov" in text.lower() or "relocat" in text.lower()
    return _size(new.value) in ("town", _size(old.value)) and (
        _size(old.value) == _size(new.value) != "" or (moved and _size(old.value) == "" != _size(new.value))
    )


def _size(place: str) -> str:
    """ "town", "land", or "" for what is not known to be a place."""
    return _places().get(" ".join(terms(place)), "")


@cache
def _places() -> dict[str, str]:
    _, towns, lands = (resources.files(__package__) / "places.txt").read_text("utf-8").split("\n\n")
    sized = (("land", lands), ("town", towns))
    return {" ".join(terms(name.replace("_", " "))): size for size, names in sized for name in names.split()}
