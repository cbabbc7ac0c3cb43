"""The pytest plugin: fixture folders are collected as tests, and `memory` is a throwaway store.

It loads in every run of pytest, so memfold itself is imported only by a test that uses it.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from memfold import Memory

_FILES = ("events.jsonl", "settings.toml", "expectations.toml", "answers.json", "baseline.json")
_MARKS = (b'"memfold"', b"[[keep]]", b"[ceilings]", b'"prompts": ', b'"places": ')


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("memfold")
    group.addoption("--memfold-live", action="store_true", help="Replay memfold fixtures against the configured model.")
    group.addoption("--memfold-update", action="store_true", help="Accept new baselines for memfold fixtures.")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """A folder is collected once, by the first of a fixture's files that it has. Other tools use these names too."""
    if file_path.name not in _FILES:
        return None
    folder = file_path.parent
    present = [folder / name for name in _FILES if (folder / name).is_file()]
    if len(present) < 2 or file_path != present[0] or not any(map(_is_ours, present)):
        return None
    if folder.name.startswith("_") and not any(map(parent.session.isinitpath, (folder, file_path))):
        return None
    return FixtureFolder.from_parent(parent, path=file_path)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1000)
    return _MARKS[0] in head or (b"format" in head and any(mark in head for mark in _MARKS))


class FixtureFolder(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield Drift.from_parent(self, name="drift")


_OPTIONS = pytest.StashKey[Any]()


class Drift(pytest.Item):
    def runtest(self) -> None:
        from memfold.replay.drift import terminal
        from memfold.replay.drift.check import check, configured_options

        if _OPTIONS not in self.config.stash:  # One budget serves the whole run.
            live, update = self.config.getoption("memfold_live"), self.config.getoption("memfold_update")
            self.config.stash[_OPTIONS] = configured_options(live=live, update=update)
        report = check(self.path.parent, self.config.stash[_OPTIONS])
        if report.failed:
            pytest.fail("\n".join(text for text, _ in terminal.lines(report)), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"drift of {self.path.parent.name}"


@pytest.fixture
def memory(tmp_path_factory: pytest.TempPathFactory) -> Iterator["Memory"]:
    """A memfold.Memory on an empty store of its own, with no model. A fixture of yours with this name replaces it."""
    from memfold import Memory

    # Empty names, since None would leave the choice to the developer's environment.
    with Memory(tmp_path_factory.mktemp("memfold"), model="", embedding_model="") as opened:
        yield opened
