"""The direction of imports, and what a small install needs."""

import ast
import re
import tomllib
from importlib import metadata

from helpers import ROOT, python
from PIL import Image

PACKAGE = ROOT / "emface_jax"


def layers():
    """The rows of the table in the page on development, from the top."""
    rows = re.findall(
        r"^\| (`\w+(?:/|\.py)`.*?) \|", (ROOT / "docs/development.md").read_text(), re.M
    )
    return {name: rank for rank, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def imports(path, top_level_only=False):
    tree = ast.parse(path.read_text())
    for node in tree.body if top_level_only else ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("emface_jax"):
            yield from (f"{node.module}.{alias.name}".split(".")[1:] for alias in node.names)


def test_imports_point_up_the_table():
    rank = layers()
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for other, *_ in [] if own.startswith("__") else imports(path):
            assert other == own or rank[other] < rank[own], f"{path} imports {other}"


def test_the_small_install_lists_what_detecting_imports_and_names_the_rest(photo, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    small = {re.match(r"[\w-]+", entry)[0] for entry in project["dependency-groups"]["detect"]}
    assert small < {re.match(r"[\w-]+", entry)[0] for entry in project["project"]["dependencies"]}
    absent = [
        name
        for name, owners in metadata.packages_distributions().items()
        if not {o.lower() for o in owners} & {*small, "emface-jax"}
    ]
    Image.fromarray(photo).save(tmp_path / "a.jpg")
    (tmp_path / "a.mp4").write_bytes(bytes(99))
    code = f"""
import os, sys
sys.modules.update(dict.fromkeys(set({absent}) - set(sys.modules) - sys.stdlib_module_names))
os.chdir({str(tmp_path)!r})
sys.stderr = sys.stdout
from emface_jax.cli.main import main
for command in "detect", "crop", "anonymize", "label":
    assert main([command, "a.jpg", "--out", command]) == 0
for command in "detect a.mp4", "train --config=smoke", "evaluate", "export --out=a.onnx":
    assert main(command.split()) == 1
"""
    errors = [line for line in python(code).splitlines() if line.startswith("error")]
    assert [line.rpartition("pip install ")[2] for line in errors] == [
        "--group video",
        ".",
        ".",
        ".",
    ]
