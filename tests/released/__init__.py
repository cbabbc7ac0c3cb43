"""What `fixtures/released/make.py` reads from a release, and the tests read again from today's code.

These modules run against both, so they use only what a release has made public.
"""

import json
from pathlib import Path

RELEASE = Path(__file__).parents[2] / "fixtures" / "released" / "9c5d73e"


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))
