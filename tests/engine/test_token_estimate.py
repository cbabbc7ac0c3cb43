"""The samples are model-written. `o200k` is tiktoken's count of each, and `format_1` is release 9c5d73e's estimate."""

import json

import pytest
from support import ROOT

from memfold.engine.tokens import estimate
from memfold.migrations.format_1 import tokens as format_1

SAMPLES = [json.loads(line) for line in (ROOT / "tests/engine/token_samples.jsonl").read_text("utf-8").splitlines()]


def of_kind(*kinds):
    return [sample for sample in SAMPLES if sample["kind"] in kinds]


@pytest.mark.parametrize("kind", sorted({sample["kind"] for sample in SAMPLES}))
def test_each_kind_of_text_is_estimated_near_its_real_tokens(kind):
    real = sum(sample["o200k"] for sample in of_kind(kind))
    assert 0.6 <= real / sum(estimate(sample["text"]) for sample in of_kind(kind)) <= 1.05


def test_english_and_code_cost_what_they_did():
    samples = of_kind("English", "code", "log")
    released = sum(sample["format_1"] for sample in samples)
    assert sum(estimate(sample["text"]) for sample in samples) == pytest.approx(released, rel=0.02)


def test_chunks_of_format_1_are_measured_as_they_were_cut():
    assert [format_1.estimate(sample["text"]) for sample in SAMPLES] == [sample["format_1"] for sample in SAMPLES]


@pytest.mark.parametrize("text", [" ", "\0", "\ud83d", "é", "ạ", " я", "\U0010ffff", "the thing"])
def test_any_text_costs_something(text):
    assert estimate(text) >= 1
