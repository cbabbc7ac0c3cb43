"""Trying the worker's models for `memfold doctor`, with fixed words and none of a user's."""

import time

from msgspec.structs import replace

from memfold.engine.model.choice import open_model
from memfold.engine.model.request import Adjusted, Failed, ModelError
from memfold.engine.model.request import Request as ModelRequest
from memfold.engine.settings import Settings
from memfold.projections import questions
from memfold.projections.summaries import trial
from memfold.worker.request import Request

_SECONDS = 60
"""No call starts after this long, and none takes longer. The doctor waits for twice as long."""
_QUOTED = 300


def probe(request: Request, _: questions.Probe) -> dict[str, str]:
    settings = request.worker.settings
    found = _summary(settings) if settings.model else {}
    if vectors := request.vectors:
        works = vectors.of_query(request.worker, "", "ready?") is not None
        found[f"embedding_model {vectors.model}"] = "" if works else vectors.pause_of("") or "it gave no vector"
    return found


def _summary(settings: Settings) -> dict[str, str]:
    """The model is opened anew, since the endpoint may have been mended after the worker learnt its habits."""
    model = open_model(replace(settings, model_timeout=min(settings.model_timeout, _SECONDS)))
    deadline, why = time.monotonic() + _SECONDS, ""

    def ask(request: ModelRequest) -> str:
        while time.monotonic() < deadline:
            try:
                return model.complete(request)[0]
            except Adjusted:
                continue
        raise Failed("timed out")

    try:
        trial.run(settings, ask)
    except ModelError as error:
        why = f"{error.reason} ({' '.join(error.detail.split())[:_QUOTED]})" if error.detail else error.reason
    habits = ", ".join(model.learnt())
    return {f"model {settings.model}" + (f" (asked {habits})" if habits else ""): why}
