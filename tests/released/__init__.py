"""What `fixtures/released/make.py` reads from a release, and the tests read again from today's code.

These modules run against both, so they use only what a release has made public.
"""

import json
from pathlib import Path

RELEASES = Path(__file__).parents[2] / "fixtures" / "released"
FIRST, LATEST = RELEASES / "9c5d73e", RELEASES / "93381ba"

HOME_FOLDERS = {
    "store": ".local/share/memfold",
    "state": ".local/state/memfold",
    "config": ".config/memfold",
    "transcripts": ".claude/projects/any",
}
"""Where in a user's home each folder of the fixture `home` belongs."""


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))
