"""What tracing adds to an append: with no OpenTelemetry, with its API alone, and with a provider.

A round trip varies by more than is to be measured, so the wrapper is timed around a method that does nothing.
"""

import sys
import timeit
from tempfile import TemporaryDirectory
from unittest.mock import patch

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from memfold import Memory, Receipt
from memfold.client.spans import traced

MESSAGE = {"role": "user", "content": "Where is parcel PX-4410? It should have come on Friday."}
RECEIPT = Receipt("a")


def append(self, message):
    return RECEIPT


def seconds(call, number=2000):
    return min(timeit.repeat(call, number=number, repeat=7)) / number


def main():
    with TemporaryDirectory() as folder, Memory(folder) as memory:
        session, wrapped = memory.session("s"), traced(append)
        whole = seconds(lambda: session.append(MESSAGE), 300)
        print(f"an append: {whole * 1e6:.0f} µs")

        def report(case):
            added = seconds(lambda: wrapped(session, MESSAGE)) - seconds(lambda: append(session, MESSAGE))
            print(f"{case}: {added * 1e6:.2f} µs more, {added / whole:.2%} of an append")

        with patch.dict(sys.modules, {"opentelemetry.trace": None}):
            report("not imported")
        report("imported, with no provider")
        trace.set_tracer_provider(TracerProvider())
        report("recording, with no exporter")


if __name__ == "__main__":
    main()
