"""Asking the model whether what `remember` stated repeats other facts. With no candidate, no call is made."""

import heapq
from collections import defaultdict

import msgspec
from msgspec import Struct

from memfold.engine.fold.projection import Fold, job_key
from memfold.projections.facts import repeats, table
from memfold.projections.facts.repeats import COMPARED, Compared, Verdicts
from memfold.projections.reading.topics import words
from memfold.projections.summaries import numbered
from memfold.projections.summaries.jobs import BatchJob, Summarised
from memfold.projections.summaries.numbered import Numbered

TIMER = "batch"

_SEARCHED = 2000
"""The facts that were stated last are searched for candidates, and as many of one batch are looked up."""
_LOOKED_AT, _MOST_CANDIDATES = 12, 6
_SHARED_WORDS = 2
_COMMON = 200
"""A word of more facts than this finds no candidates."""


class Question(Struct, frozen=True):
    """Which of the `candidates` does the `new` statement repeat?"""

    new: Numbered
    candidates: list[Numbered]


class Repeat(Struct):
    statement: int
    repeats: list[int]


class Answer(Struct):
    same: list[Repeat]


class _Requested(Struct):
    job: str = ""


def take_outcome(fold: Fold, batch: int) -> None:
    if (outcome := fold.recorded(BatchJob(batch))) and outcome.answer:
        fold.emit(COMPARED, Compared(batch, msgspec.convert(outcome.answer, Summarised).repeats))


def request_next(fold: Fold) -> None:
    """Have a job for the first batch that has ended and has not failed, or a timer for its end."""
    batch = repeats.next_batch(fold)
    while batch and (outcome := fold.recorded(BatchJob(batch))) and not outcome.answer:
        batch = repeats.next_batch(fold, batch)
    job = BatchJob(batch) if batch and batch <= fold.clock else None
    if batch and not job:
        fold.set_timer(TIMER, batch)
    elif fold.has_timer(TIMER):
        fold.cancel_timer(TIMER)
    old = fold.peek(TIMER, "", _Requested)
    if old and not (job and old.job == job_key(fold.owner, job)):
        fold.withdraw(old.job)
        fold.drop(TIMER, "")
    if job:
        fold.replace(TIMER, "", _Requested(fold.request(job, awaited=False)))


def questions(fold: Fold, batch: int) -> list[Question]:
    """Candidates are the facts that held when the batch ended, and share most words with the statement."""
    where = "coalesce(valid_to >= ?2, 1) AND created < ?2 ORDER BY stated DESC, id LIMIT ?3"
    facts, having = table.rows(fold, where, batch, _SEARCHED), defaultdict[str, list[int]](list)
    for index, fact in enumerate(facts):
        for word in set(words(fact.text)):
            having[word].append(index)
    found = []
    for row in repeats.waiting(fold, batch)[-_SEARCHED:]:
        said, shared = row.statement, defaultdict[int, int](int)
        for word in set(words(said.text)):
            for index in having[word] if len(having[word]) <= _COMMON else ():
                shared[index] += 1
        others = [
            index
            for index, count in sorted(shared.items())
            if count >= _SHARED_WORDS and facts[index].subject != row.subject
            if facts[index].session or facts[index].seq < row.placed.seq  # A later one is asked about in its turn.
        ]
        closest = [numbered.of_fact(fold, facts[n]) for n in heapq.nlargest(_LOOKED_AT, others, key=shared.__getitem__)]
        alike = [each for each in closest if numbered.can_repeat(said.text, said.kind, each)]
        if candidates := alike[:_MOST_CANDIDATES]:
            found.append(Question(numbered.of_statement(said, ""), candidates))
    return found


def shown(asked: list[Question]) -> dict[int, Numbered]:
    return dict(enumerate((each for question in asked for each in (question.new, *question.candidates)), 1))


def rows(asked: list[Question]) -> list[str]:
    return [
        f"# Statement\n[{number}] ({each.kind}) {' '.join(each.text.split())}\nIts candidates:"
        if each.part == "candidate"
        else f"[{number}] ({each.kind}) {each.text}"
        for number, each in shown(asked).items()
    ]


def verdicts(asked: list[Question], answer: Answer) -> Verdicts:
    """Only a statement's own candidates count, since those have passed the check of their values."""
    by_number, offered = shown(asked), {question.new: question.candidates for question in asked}
    found: Verdicts = {}
    for each in answer.same:
        if (new := by_number.get(each.statement)) and new in offered:
            named = [by_number[number] for number in each.repeats if by_number.get(number) in offered[new]]
            if ids := numbered.repeated_ids(named):
                found[new.statements[0]] = ids
    return found
