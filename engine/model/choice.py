"""Which kind of model the settings name."""

from memfold.engine.model.endpoint import Endpoint
from memfold.engine.model.request import Model
from memfold.engine.settings import Settings


def open_model(settings: Settings) -> Model:
    """It has learnt nothing yet, and nothing is sent until it is asked."""
    return Endpoint(settings.model_timeout, settings.model_extra)
