"""A data file that no pattern in pyproject.toml matches is silently missing from the wheel."""

import tomllib
from pathlib import Path

from support import ROOT

SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
ROOTS = {name: ROOT / folder for name, folder in SETUP["package-dir"].items()}


def shipped_files() -> list[tuple[str, Path]]:
    """Each with the name of its root, and its path from there. A link to another root is not followed."""
    found = []
    for name, root in ROOTS.items():
        tops = [top for top in root.iterdir() if not top.is_symlink()]
        paths = [path.relative_to(root) for top in tops for path in (top, *top.rglob("*")) if path.is_file()]
        found += [(name, path) for path in paths if path.suffix != ".pyc" and not path.name.startswith(".")]
    return found


def test_every_data_file_is_shipped():
    packaged = set()
    for name, path in shipped_files():
        if path.name == "__init__.py":
            folder = ROOTS[name] / path.parent
            packaged |= {file for pattern in SETUP["package-data"]["*"] for file in folder.glob(pattern)}
    data = {ROOTS[name] / path for name, path in shipped_files() if path.suffix != ".py"}
    assert {".lua", ".md", ".js"} <= {file.suffix for file in data}
    assert data - packaged == set()
