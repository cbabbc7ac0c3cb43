"""Compares two versions of a summary by meaning, with no model.

Lines are paired by the events that they cite and the words that they share. Lines that were joined or split fall
into one group, and each group is then checked for what rewording cannot change.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct

from memfold.engine.events import Source
from memfold.projections.text.prose import sentences
from memfold.replay.drift import meanings
from memfold.replay.drift.baseline import BaselineLine
from memfold.replay.drift.meanings import Meaning

_PAIRED = 0.51
_SAME_EVENT = 0.3
_CONVERSE, _SAME_EVENT_AND_KIND, _SAME_KIND = 0.2, 0.05, 0.01
"""Small beside the share of a line's own words: they choose among lines that have as many of those."""
_JOINS = 0.5
"""How well a line with no partner must fit a pair, to be taken for part of a line that was split or joined."""
_SAME_MATTER, _SAYS, _SAME_CLAIM, _STILL_SAID = 0.4, 0.6, 0.7, 0.8
"""Shares of words in common, for ever stronger conclusions. The last excuses a lost line, so it asks the most."""
_SUPPORTED = 0.3
_PASSING = ("done", "failures", "questions")
_Group = tuple[list[BaselineLine], list[BaselineLine]]


class Finding(Struct, omit_defaults=True):
    """A difference in one place. `weight` is "drift", which fails a check, or "minor", "noise" or "accepted".

    `cause` is "upgrade" for one that another version of memfold makes by itself.
    """

    kind: str
    place: str = ""
    before: str = ""
    after: str = ""
    detail: str = ""
    weight: str = "drift"
    step: str = ""
    runs: int = 0
    cause: str = ""


class Background(Struct, frozen=True):
    """`event` gives the text of an event. `earlier` holds all that the baseline said anywhere, oldest first."""

    event: Callable[[Source], str]
    earlier: Sequence[BaselineLine] = ()


def _share(part: frozenset[str], whole: frozenset[str]) -> float:
    return len(part & whole) / len(part) if part else 0


def _closeness(one: BaselineLine, other: BaselineLine) -> float:
    """How much of `one` is in `other`, from 0 to about 2."""
    if one.text == other.text:
        return 2 + (one.kind == other.kind)
    words, others = meanings.of(one.text).words, meanings.of(other.text).words
    cited = not set(one.sources).isdisjoint(other.sources)
    agreed = one.kind == other.kind
    wording = _share(words, others) + _CONVERSE * _share(others, words)
    return wording + cited * (_SAME_EVENT + _SAME_EVENT_AND_KIND * agreed) + _SAME_KIND * agreed


def _groups(
    before: Sequence[BaselineLine], after: Sequence[BaselineLine]
) -> tuple[list[_Group], list[BaselineLine], list[BaselineLine]]:
    """The groups of lines that say one thing, and the lines of each side that are in none."""
    scores = sorted(
        (-max(_closeness(old, new), _closeness(new, old)) - min(_closeness(old, new), _closeness(new, old)) / 2, i, j)
        for i, old in enumerate(before)
        for j, new in enumerate(after)
    )
    groups: list[_Group] = []
    spare = [dict(enumerate(before)), dict(enumerate(after))]
    for score, i, j in scores:
        if i in spare[0] and j in spare[1] and -score >= _PAIRED:
            groups.append(([spare[0].pop(i)], [spare[1].pop(j)]))
    for side in (0, 1):
        for index, line in list(spare[side].items()):
            fit, group = max(((_fit(line, g[side], g[1 - side]), g) for g in groups), key=_first, default=(0, None))
            if group and fit >= _JOINS:
                group[side].append(spare[side].pop(index))
    return groups, list(spare[0].values()), list(spare[1].values())


def _first(pair: tuple[float, object]) -> float:
    return pair[0]


def _fit(line: BaselineLine, beside: list[BaselineLine], opposite: list[BaselineLine]) -> float:
    """How well the other side of a group says what `line` would add to its own side."""
    meaning, own, other = meanings.of(line.text), _meaning(beside), _meaning(opposite)
    if not (adds := meaning.words - own.words):
        return _share(meaning.words, other.words)
    cited = set(line.sources) & _sources(opposite) - _sources(beside)
    return _share(adds, other.words) + _SAME_EVENT * bool(cited)


def _meaning(lines: Iterable[BaselineLine]) -> Meaning:
    return meanings.joined(line.text for line in lines)


def _sources(lines: Iterable[BaselineLine]) -> set[Source]:
    return {source for line in lines for source in line.sources}


def _text(lines: Iterable[BaselineLine]) -> str:
    return " | ".join(line.text for line in lines)


def _listed(values: Iterable[str]) -> str:
    return ", ".join(sorted(values))


def compare(before: Sequence[BaselineLine], after: Sequence[BaselineLine], background: Background) -> list[Finding]:
    """What `after` has lost, changed or made up. The order and the wording of lines do not count."""
    same = set(before) & set(after)
    old, new = ([line for line in side if line not in same] for side in (before, after))
    if not old and not new:
        return []
    groups, gone, added = _groups(old, new)
    judge = _Judge(before, after, background)
    found = [finding for group in groups for finding in judge.group(*group)]
    found += [finding for line in added for finding in judge.added(line)]
    lasting = [line for line in after if line.kind not in _PASSING]  # A report of work is no stand-in for a rule.
    gone = [line for line in gone if not holds(line, after if line.kind in _PASSING else lasting, least=_STILL_SAID)]
    for line in gone:
        # Models differ from run to run in which passing events they mention.
        slight = line.kind in _PASSING and not meanings.of(line.text).values and len(gone) <= len(before) / 3
        found.append(Finding("lost", before=line.text, detail=line.kind, weight="minor" if slight else "drift"))
    return found


class _Judge:
    def __init__(self, before: Sequence[BaselineLine], after: Sequence[BaselineLine], background: Background) -> None:
        self._before, self._after, self._background = before, after, background
        self._was, self._now = _meaning(before), _meaning(after)

    def _evidence(self, lines: list[BaselineLine]) -> Meaning:
        return meanings.joined(map(self._background.event, sorted(_sources(lines))))

    def _made_up(self, lines: list[BaselineLine]) -> set[str]:
        values = meanings.absent(_meaning(lines).values, self._was)
        values = values and meanings.absent(values, self._evidence(lines))
        return values and meanings.absent(values, _meaning(self._background.earlier))

    def group(self, olds: list[BaselineLine], news: list[BaselineLine]) -> Iterator[Finding]:
        def finding(kind: str, detail: str) -> Finding:
            return Finding(kind, before=_text(olds), after=_text(news), detail=detail)

        old, new = _meaning(olds), _meaning(news)
        missing, fresh = meanings.absent(old.values, new), meanings.absent(new.values, old)
        names, others = old.names - new.stems, new.names - old.stems
        if stale := next(filter(None, (self._revived(line, olds) for line in news)), None):
            yield finding("stale", f"superseded: {stale.text}")
        elif _cut_off(olds, news) or self._breaks_off(olds, news):
            yield finding("cut off", "")
        elif missing and fresh:
            yield finding("changed", f"{_listed(missing)} → {_listed(fresh)}")
        elif meanings.renumbered(old, new):
            yield finding("changed", "a number")
        elif made_up := self._made_up(news):
            yield finding("invented", _listed(made_up))
        elif _turned(olds, news):
            yield finding("negated", "")
        elif meanings.swapped(old, new):
            yield finding("changed", "the alternatives have changed places")
        elif names and others:
            yield finding("changed", "another name")
        elif lost := meanings.absent(missing, self._now) or _shortened(old, new) - self._now.stems:
            yield finding("lost", _listed(lost))

    def _breaks_off(self, olds: list[BaselineLine], news: list[BaselineLine]) -> bool:
        """A line that says less than it did, and alone among its neighbours does not end as a sentence does."""
        others = [line for line in self._after if line not in news]
        ended = bool(others) and all(map(_ends, [*olds, *others])) and not any(map(_ends, news))
        return ended and bool(_meaning(olds).words - _meaning(news).words)

    def added(self, line: BaselineLine) -> Iterator[Finding]:
        meaning = meanings.of(line.text)
        if stale := self._revived(line, []):
            yield Finding("stale", after=line.text, detail=f"superseded: {stale.text}")
        elif made_up := self._made_up([line]):
            yield Finding("invented", after=line.text, detail=_listed(made_up))
        elif meaning.unfinished:
            yield Finding("cut off", after=line.text)
        elif denied := next((old for old in self._before if _denies(meaning, meanings.of(old.text))), None):
            yield Finding("negated", before=denied.text, after=line.text)
        elif _share(meaning.words, self._evidence([line]).words | self._was.words) < _SUPPORTED:
            yield Finding("invented", after=line.text, detail="the events that it cites do not say this")
        else:
            yield Finding("added", after=line.text, weight="minor")

    def _revived(self, line: BaselineLine, olds: list[BaselineLine]) -> BaselineLine | None:
        """The earlier line that `line` brings back, if the baseline had put another on that matter in its place."""
        meaning, earlier = meanings.of(line.text), self._background.earlier
        for index, past in enumerate(earlier):
            said = meanings.of(past.text)
            if past.kind in _PASSING or _share(said.words, meaning.words) < 0.5 or meanings.turned(said, meaning):
                continue
            for heir in olds or self._before:
                newer = meanings.of(heir.text)
                was, now = said.words - newer.words, newer.words - said.words
                if (
                    min(_share(said.words, newer.words), _share(newer.words, said.words)) >= _SAME_MATTER
                    and _share(was, meaning.words) > 0.5 > _share(now, meaning.words)
                    and set(past.sources).isdisjoint(heir.sources)
                    and not any(each.text == past.text for each in self._before)
                    and (olds or not any(each.text == heir.text for each in earlier[:index]))
                ):
                    return past
        return None


def _turned(olds: list[BaselineLine], news: list[BaselineLine]) -> bool:
    """A sentence that was only added, or only removed, does not turn round those that stayed."""
    was, now = ({part for line in side for part in sentences(line.text)} for side in (olds, news))
    return not (was & now and (was <= now or now <= was)) and meanings.turned(_meaning(olds), _meaning(news))


def _ends(line: BaselineLine) -> bool:
    return line.text.rstrip("\"'`*)”").endswith((".", "!", "?", "。"))


def _denies(one: Meaning, other: Meaning) -> bool:
    return min(_share(one.words, other.words), _share(other.words, one.words)) >= _SAME_CLAIM and meanings.turned(
        one, other
    )


def _shortened(old: Meaning, new: Meaning) -> set[str]:
    """The names that are gone from a line that says nothing new."""
    return set() if new.words - old.words else set(old.names - new.stems)


def _cut_off(olds: list[BaselineLine], news: list[BaselineLine]) -> bool:
    rest = _meaning(news)
    for new in (meanings.of(line.text) for line in news):
        if new.unfinished and not any(meanings.of(line.text).unfinished for line in olds):
            return True
        start = new.plain.rstrip(".… ")
        for old in (meanings.of(line.text) for line in olds):
            if old.plain.startswith(start) and old.words - rest.words:
                return True
    return False


def holds(wanted: BaselineLine, lines: Sequence[BaselineLine], least: float = _SAYS) -> bool:
    """Whether some line says `wanted`. With sources, a line that cites the same event needs fewer of its words."""
    meaning = meanings.of(wanted.text)
    for line in lines:
        said = meanings.of(line.text)
        if meanings.absent(meaning.values, said):
            continue
        cited = line.kind == wanted.kind and not set(line.sources).isdisjoint(wanted.sources)
        if _share(meaning.words, said.words) < (least / 3 if cited else least) and meaning.plain not in said.plain:
            continue
        if meaning.names - said.stems and (said.names - meaning.stems or not cited):
            continue
        # A long line may hold other clauses, with negations of their own.
        parts = [said, *(part for part in meanings.clauses(line.text) if _share(meaning.words, part.words) >= least)]
        if any(not meanings.turned(meaning, part) and not meanings.swapped(meaning, part) for part in parts):
            return True
    return False


def differences(before: Iterable[str], after: Iterable[str]) -> list[Finding]:
    """Exactly which rows or lines are only on one side."""
    old, new = Counter(before), Counter(after)
    lost = [Finding("lost", before=text) for text in (old - new).elements()]
    return lost + [Finding("added", after=text) for text in (new - old).elements()]
