"""No text makes work grow faster than its length. Patterns are found in the package, so a new one needs no edit here.

Growth is the ratio of CPU time at two sizes, which a busy or slow machine leaves alone.
"""

import ast
import gc
import importlib
import inspect
import pkgutil
import re
import time
from collections import defaultdict
from datetime import date
from functools import cache, partial
from itertools import product
from re import _parser
from types import FunctionType, ModuleType

import pytest
from support import assistant, call, user

import memfold
from memfold.engine.events import MESSAGE, Event
from memfold.engine.formats import messages
from memfold.engine.identifiers import identifiers
from memfold.engine.secrets import Masker
from memfold.engine.tokens import estimate
from memfold.projections.reading import changes, voice
from memfold.projections.reading.event import Reading
from memfold.projections.summaries import guard
from memfold.projections.text import dedup, periods
from memfold.projections.text.terms import terms
from memfold.replay.drift import meanings

# For 16 times the text, linear work takes 16 times as long and quadratic work 256. The limit is 4 times from each.
FACTOR, MOST_GROWTH = 16, 64
# Seconds of CPU under which a ratio says more about the timer than about the work.
FLOOR = 0.002
# Characters. The smaller text is well past the longest bounded repeat, within which linear work looks quadratic.
SMALL = 1500
# Most texts are cleared by one short run: quadratic work on this many characters takes longer, at a nanosecond a step.
SCREENED, SCREEN_SECONDS = 1000, 0.0002

# One of each sort of character that a class may take or leave: ASCII and other letters, digits, spaces and marks.
CHARACTERS = "aA0_-. \n/:é密٣…"
ANCHORED = {"match", "fullmatch"}
SCANNING = {"search", "findall", "finditer", "sub", "subn", "split"}


def cpu(work, *arguments):
    """Of this thread alone, since other tests leave threads behind."""
    gc.disable()
    try:
        start = time.thread_time()
        work(*arguments)
        return time.thread_time() - start
    finally:
        gc.enable()


def superlinear(work, make, small=SMALL):
    """Noise only adds time, so one modest ratio in three acquits."""
    for attempt in range(3):  # Each has its own size, to get past caches.
        short, long = make(small + 50 * attempt), make((small + 50 * attempt) * FACTOR)
        limit = max(FLOOR, MOST_GROWTH * cpu(work, short))
        if cpu(work, long) < limit:
            return False
    return True


def repeated(head, unit, tail, size):
    return head + unit * (size // len(unit)) + tail


def modules():
    names = [found.name for found in pkgutil.walk_packages(memfold.__path__, "memfold.")]
    return [memfold, *(importlib.import_module(name) for name in names if not name.endswith("__main__"))]


def held(value, seen):
    """The patterns in a value, or anywhere in its containers and attributes."""
    if isinstance(value, re.Pattern):
        yield value
    elif id(value) not in seen and not isinstance(value, ModuleType):
        seen.add(id(value))
        if isinstance(value, type | FunctionType) and not str(value.__module__).startswith("memfold"):
            return
        is_function = isinstance(value, FunctionType)
        inside = (
            [value.__defaults__, value.__kwdefaults__, value.__closure__] if is_function else gc.get_referents(value)
        )
        for each in inside:
            yield from held(each, seen)


class Names(dict):
    """A module's names. A local name, such as a word that is escaped into a pattern, stands for a plain word."""

    def __missing__(self, name):
        return "word"


def written_inline(node, module):
    """The pattern of a call such as `re.sub(...)`, with its flags."""

    def value(expression):
        return eval(compile(ast.Expression(expression), module.__name__, "eval"), {}, Names(vars(module)))

    flags = [
        each
        for each in (*node.args[1:], *(k.value for k in node.keywords))
        if re.match(r"re\.[A-Z]", ast.unparse(each))
    ]
    return re.compile(value(node.args[0]), *map(value, flags))


@cache
def found_patterns():
    """Each pattern with the ways it is run: one that is only ever anchored need not be linear in a search."""
    ways, called, names, places = defaultdict(set), defaultdict(set), defaultdict(set), {}
    for module in modules():
        on_variables, nodes = set(), list(ast.walk(ast.parse(inspect.getsource(module))))
        for node in nodes:
            if not isinstance(node, ast.Attribute) or node.attr not in ANCHORED | SCANNING:
                continue
            owner = ast.unparse(node.value).rpartition(".")[2]
            called[owner].add(node.attr if node.attr in ANCHORED else "findall")
            if node.attr in ANCHORED and owner != "re" and owner not in vars(module):
                on_variables.add(node.attr)
        for node in nodes:
            function = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if function.startswith("re.") and (method := function[3:]) in ANCHORED | SCANNING:
                pattern = written_inline(node, module)
                ways[pattern].add(method if method in ANCHORED else "findall")
                places.setdefault(pattern, module.__name__)
        for name, value in vars(module).items():
            for pattern in held(value, set()) if not name.startswith("__") else ():
                places.setdefault(pattern, module.__name__)
                if pattern is value:
                    names[pattern].add(name)
                else:
                    ways[pattern] |= {"findall", *on_variables}
    for pattern, known_as in names.items():
        ways[pattern] |= set().union(*(called[name] for name in known_as)) or {"findall"}
    return [(places[pattern], pattern, sorted(ways[pattern])) for pattern in ways]


def members(operator, argument):
    """Characters that one position of a pattern takes."""
    if operator is _parser.LITERAL:
        return [chr(argument)]
    parts = argument if operator is _parser.IN else []
    named = [
        chr(part if kind is _parser.LITERAL else part[0])
        for kind, part in parts
        if kind in (_parser.LITERAL, _parser.RANGE)
    ]
    takes = re._compiler.compile(_parser.SubPattern(_parser.State(), [(operator, argument)]), re.UNICODE).match
    return list(filter(takes, dict.fromkeys([*named, *CHARACTERS])))


def walk(items, before, loops):
    """Returns a text that `items` match. For each unbounded repeat, `loops` gets what leads to it and what it takes."""
    text = ""
    for operator, argument in items:
        name = str(operator)
        if name in ("LITERAL", "NOT_LITERAL", "IN", "ANY"):
            text += "".join(members(operator, argument)[:1])
        elif name == "BRANCH":
            text += [walk(branch, before + text, loops) for branch in argument[1]][0]  # noqa: RUF015
        elif name in ("SUBPATTERN", "ATOMIC_GROUP"):
            text += walk(argument[-1] if name == "SUBPATTERN" else argument, before + text, loops)
        elif name.startswith("ASSERT"):
            inside = walk(argument[1], before + text, loops)
            text += inside if (name, argument[0]) == ("ASSERT", -1) else ""
        elif name.endswith("_REPEAT"):
            least, most, body = argument
            once = walk(body, before + text, loops)
            if most == _parser.MAXREPEAT:
                single = len(body) == 1 and str(body[0][0]) in ("NOT_LITERAL", "IN", "ANY")
                loops.append((before + text, members(*body[0]) if single else [once]))
            text += once * least
    return text


def texts_for(pattern):
    """Heads, units and tails. Only an unbounded repeat can be slow: it is entered once, or again in every unit."""
    loops = []
    whole = walk(_parser.parse(pattern.pattern, pattern.flags), "", loops)
    found = {("", unit) for unit in (whole, whole[:-1], *CHARACTERS)}
    for lead, taken in loops:
        for unit in taken:
            found |= {("", unit), (lead, unit), ("", lead + unit), ("", unit + lead), (lead, unit + lead)}
        found |= {("", lead), ("", f"{lead} "), (lead, "".join(taken))}
    return [(head, unit, tail) for (head, unit), tail in product(sorted(found), ("", "\n\0")) if unit]


def slow_text(pattern, ways, small=SMALL):
    """The head, unit and tail of a text on which `pattern` is not linear, or None."""
    for way, parts in product(ways, texts_for(pattern)):
        run, make = getattr(pattern, way), partial(repeated, *parts)
        if isinstance(pattern.pattern, bytes):
            run = partial(lambda run, text: run(text.encode("latin-1", "replace")), run)
        if cpu(run, make(SCREENED)) > SCREEN_SECONDS and superlinear(run, make, small):
            return parts
    return None


@pytest.mark.slow
def test_every_pattern_is_linear():
    slow = [
        (place, pattern.pattern, parts)
        for place, pattern, ways in found_patterns()
        if (parts := slow_text(pattern, ways))
    ]
    assert not slow, "\n".join(map(repr, slow))


def test_patterns_are_found_in_constants_lists_objects_and_calls():
    sources = [str(pattern.pattern) for _, pattern, _ in found_patterns()]
    for part in ("memfold-memory", "PRIVATE KEY", r"root\ cause", "(?<=..)ies"):
        assert any(part in source for source in sources), part


@pytest.mark.parametrize(
    ("source", "way"),
    [
        (r"-+\w", "findall"),
        (r"(?<![A-Za-z0-9_])eyJ\w++\.", "findall"),
        (r"<a>.*?</a>", "findall"),
        (r"a\d*\d*b", "match"),
    ],
)
def test_a_quadratic_pattern_is_caught(source, way):
    assert slow_text(re.compile(source), [way], small=250)


READERS = {
    "exact": dedup.exact,
    "wording": dedup.wording,
    "terms": terms,
    "identifiers": identifiers,
    "estimate": estimate,
    "mask": Masker().text,
    "text_of": messages.text_of,
    "spoken": voice.spoken,
    "statements": lambda text: Reading(Event("e", MESSAGE, {"role": "user", "content": text})).statements,
    "finished": lambda text: Reading(Event("e", MESSAGE, {"role": "user", "content": text})).finished,
    "changes": lambda text: changes.effect(text, f"{text} no longer", True),
    "period": lambda text: periods.find(text, date(2026, 1, 5)),
    "evidence": lambda text: guard.lacking("ORD-1234 took 5 days", text),
    "claim": meanings.of,
}
# The last two are combining marks in the wrong order, the second only once it is decomposed.
UNITS = ["-", "…", "éeyJ", "so ", "aA", "密码", messages.OPEN, "\u0301\u0316", "\u0f73\uff9e"]


@pytest.mark.parametrize("name", READERS)
def test_what_reads_text_is_linear(name):
    assert [unit for unit in UNITS if superlinear(READERS[name], partial(repeated, "", unit, " end"), 1000)] == []


def test_a_listing_of_identifiers_is_read_in_linear_time():
    assert not superlinear(meanings.of, lambda size: " ".join(f"ord_{n}x" for n in range(size)), 1000)


def test_a_long_name_is_not_repeated_in_each_fact(memory):
    memory.session("s").append({"role": "user", "content": "I prefer tea. I prefer rain.", "name": "-" * 20_000})
    assert [len(fact.text) < 300 for fact in memory.facts()] == [True, True]


def keys(count):
    return {f"key{n}": f"value {n}" for n in range(count)}


def calls(count):
    return assistant(None) | {"tool_calls": [call(f"c{n}", n=n)["tool_calls"][0] for n in range(count)]}


def results(count):
    return user([{"type": "tool_result", "tool_use_id": f"c{n}", "content": "ok"} for n in range(count)])


WRITES = {
    "a fact of dashes": (4000, lambda memory, size: memory.remember("-" * size)),
    "a fact of ellipses": (4000, lambda memory, size: memory.remember("…" * size)),
    "a name of dashes": (20_000, lambda m, size: m.session("s").append(user("I prefer tea.") | {"name": "-" * size})),
    "starts of tokens": (100_000, lambda memory, size: memory.session("s").append(user("éeyJ" * (size // 4)))),
    "combining marks": (100_000, lambda memory, size: memory.session("s").append(user("\u0f73" * size))),
    "keys": (20_000, lambda memory, size: memory.session("s").record("listing", keys(size))),
    "keys in arguments": (20_000, lambda memory, size: memory.session("s").append(call("c", **keys(size)))),
    "calls and results": (2000, lambda memory, size: memory.session("s").extend([calls(size), results(size)])),
}


@pytest.mark.parametrize("name", WRITES)
def test_an_event_is_appended_folded_and_read_in_linear_time(memory, name):
    largest, write = WRITES[name]

    def spent(scope, size):
        """By every thread, as the worker is one of them."""
        scoped, start = memory.scoped(scope), time.process_time()
        write(scoped, size)
        scoped.sync()
        scoped.session("s").context(2000)
        return time.process_time() - start

    spent("warm", 10)
    assert any(spent(f"large{n}", largest) < MOST_GROWTH * spent(f"small{n}", largest // FACTOR) for n in range(3))
    assert memory.stats()["dead_letters"] == 0
