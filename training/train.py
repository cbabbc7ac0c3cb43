"""Learn the weights of the classifier of sentences, and write them into the package.

python training/train.py DATA
"""

import sys
import zlib
from pathlib import Path

import numpy as np
import public
import written
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from written import Example

from memfold.projections.reading import classifier, features

LOOSENESS = 9
"""The inverse of the penalty on large weights."""
RARE = {"done": 8, "sets_task": 2, "for_task": 2}
"""How many times an example of a rare label counts."""
TRUST = np.where(np.arange(features.COUNT) < features.HALF, 0.8, 1.0)
"""Words are scaled down beside their classes, which say more of sentences on other subjects."""


def teaches(example: Example, label: str) -> bool:
    """Whether it is known if the label fits the example."""
    has = example.labels
    if label == "answers" or example.question:
        return label == "answers" and bool(example.question)
    if label in classifier.KINDS:
        return not has.isdisjoint(classifier.KINDS)
    if label == "withdraws":
        return "changes" in has
    if label == "lasts":
        return "withdraws" not in has
    return example.written or label == "changes" or "lasts" in has or (label != "sets_task" and "?" in example.text)


def matrix(examples: list[Example]) -> csr_matrix:
    rows = [
        sorted(features.of_answer(each.question, each.text) if each.question else features.of_sentence(each.text))
        for each in examples
    ]
    sizes = np.array([len(row) for row in rows])
    columns = np.concatenate(rows)
    values = TRUST[columns] / np.sqrt(np.repeat(sizes, sizes))
    return csr_matrix((values, columns, np.append(0, sizes.cumsum())), (len(rows), features.COUNT))


def learn(label: str, examples: list[Example], seen: csr_matrix) -> np.ndarray:
    chosen = [place for place, each in enumerate(examples) if teaches(each, label)]
    fits = [label in examples[place].labels for place in chosen]
    model = LogisticRegression(C=LOOSENESS, solver="liblinear", dual=True, tol=0.05, random_state=0)
    counts = np.array([examples[place].weight for place in chosen]) * np.where(fits, RARE.get(label, 1), 1)
    model.fit(seen[chosen], fits, counts)
    print(f"{label}: {sum(fits)} of {len(fits)} examples")
    weights = np.append(model.coef_[0] * TRUST, model.intercept_) * classifier.STEPS
    return weights.round().clip(-127, 127).astype(np.int8)


def main(folder: Path) -> None:
    examples = [*written.examples(), *public.examples(folder)]
    seen = matrix(examples)
    weights = np.column_stack([learn(label, examples, seen) for label in classifier.LABELS]).tobytes()
    Path(classifier.__file__).with_name(classifier.WEIGHTS).write_bytes(zlib.compress(weights, 9))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
