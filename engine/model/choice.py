"""Which kind of model the settings name."""

from memfold.engine.model.clients import CLIENTS
from memfold.engine.model.endpoint import Endpoint
from memfold.engine.model.request import Model
from memfold.engine.settings import Settings


def open_model(settings: Settings) -> Model:
    """It has learnt nothing yet, and nothing is sent until it is asked."""
    client, _, model = (settings.model or "").strip().partition(":")
    if kind := CLIENTS.get(client.lower()):
        return kind(model.strip(), settings.model_timeout)
    return Endpoint(settings.model_timeout, settings.model_extra)
