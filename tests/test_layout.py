"""Rules of the source's layout that no linter checks."""

import ast
from collections import Counter
from pathlib import Path

import gradblame

SOURCES = sorted(Path(gradblame.__file__).parent.rglob("*.py"))


def test_no_public_class_name_means_two_things():
    classes = (node for path in SOURCES for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ClassDef))
    names = Counter(node.name for node in classes if not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_rule_parses_the_users_source():
    """The source places and names a finding. It doesn't decide whether there is one, or how grave it is."""
    silent = [path for path in SOURCES if "rules" in (path.stem, path.parent.name) and "crashes" not in path.parts]
    assert silent
    assert [path.name for path in silent if "import ast" in path.read_text()] == []
