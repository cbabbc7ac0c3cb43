"""The question by which a client learns what is masked in a scope, whichever client or worker asked for it."""

from memfold.worker.request import Handler, Request


def redact_patterns(request: Request) -> tuple[str, ...]:
    with request.reading() as fold:
        return (*fold.policy.redact_patterns, *request.worker.settings.redact_patterns)


HANDLERS: list[Handler] = [redact_patterns]
