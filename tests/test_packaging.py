"""What pip installs is all that the package imports, and it keeps to JAX's public modules."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
COMES_WITH = {"jaxlib": "jax", "mpl_toolkits": "matplotlib"}


def imports():
    """The dotted name of everything imported from outside, with its file."""
    for path in (ROOT / "jaxfem").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((alias.name, path) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((f"{node.module}.{alias.name}", path) for alias in node.names)


def test_every_import_is_declared():
    extras = PROJECT["optional-dependencies"]
    requirements = PROJECT["dependencies"] + extras["plot"] + extras["meshes"]
    declared = {re.split("[<>=]", requirement)[0] for requirement in requirements}
    packages = {name.partition(".")[0] for name, _ in imports()} - sys.stdlib_module_names
    assert "jax" in packages
    assert {COMES_WITH.get(package, package) for package in packages} <= declared


def test_one_file_alone_imports_jaxs_internals():
    internal = re.compile(r"jaxlib|jax\.experimental\.mosaic|jax.*\._")
    assert {path.name for name, path in imports() if internal.match(name)} == {"lanes.py"}
