"""One user's store for each file of tests, with a project for each test."""

import pytest
from support.coding_agents import Home

from memfold import Memory
from memfold.embedded.projects import project_scope


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("hooks") / ("a deep home with spaces " * 4))
    home.memfold("install", "claude-code")
    yield home
    home.close()


@pytest.fixture
def home(installed, monkeypatch):
    monkeypatch.setenv("HOME", str(installed.path))
    return installed


@pytest.fixture
def project(home, tmp_path):
    return home.project(tmp_path.name)


@pytest.fixture
def memory(home, project):
    with Memory(home.store, scope=project_scope(project)) as memory:
        yield memory
