"""An edit must hold on the paths that no trial takes."""

from __future__ import annotations

from pathlib import Path

import pytest
from support import write

from gradblame.repair.drafts import CannotEdit, Project
from gradblame.repair.edits import Insert, apply
from gradblame.repair.recipes import guards
from gradblame.repair.scopes import check_names
from gradblame.source.ownership import Ownership
from gradblame.source.syntax import SourceNode, source_nodes


def project_of(folder: Path, text: str) -> tuple[Project, SourceNode]:
    """With the statement `here()`."""
    write(folder / "train.py", text)
    project = Project(Ownership(), str(folder))
    return project, next(each for each in source_nodes(project.file("train.py")) if each.text == "here()")


@pytest.mark.parametrize(
    ("before", "complaint"),
    [
        ("h = 1\nhere()", None),
        ("if a:\n    h = 1\nelse:\n    h = 2\nhere()", None),
        ("if a:\n    h = 1\nelif b:\n    h = 2\nelse:\n    h = 3\nhere()", None),
        ("if a:\n    h = 1\nif a:\n    here()", None),
        ("if a:\n    h = 1\nhere()", "only under a condition"),
        ("if a:\n    h = 1\nelse:\n    here()", "only under a condition"),
        ("if a:\n    h = 1\nelif b:\n    h = 2\nhere()", "only under a condition"),
        ("def f():\n    h = 1\ndef g():\n    here()", "not defined"),
        ("class A:\n    h = 1\n    def g(self):\n        here()", "not defined"),
        ("h = 1\ndef g():\n    here()", None),
    ],
)
def test_a_name_must_have_a_value_on_every_path(tmp_path: Path, before: str, complaint: str | None) -> None:
    project, anchor = project_of(tmp_path, before + "\n")
    edited = apply(project, [Insert(anchor, "h.clear()")])
    if complaint:
        with pytest.raises(CannotEdit, match=complaint):
            check_names(project, edited)
    else:
        check_names(project, edited)


def test_a_comprehension_binds_its_own_names(tmp_path: Path) -> None:
    project, anchor = project_of(tmp_path, "h = f()\nhere()\n")
    check_names(project, apply(project, [Insert(anchor, "h = tuple(t.detach() for t in h)")]))


def test_a_global_is_not_made_a_local(tmp_path: Path) -> None:
    project, anchor = project_of(tmp_path, "h = 1\ndef g():\n    here()\n")
    with pytest.raises(CannotEdit, match="`h`"):
        check_names(project, apply(project, [Insert(anchor, "h = h.detach()")]))


@pytest.mark.parametrize(
    ("made", "use", "expected"),
    [
        ("m = Memory()", "y = m.blend(x)", "m.v = 0"),
        ("m = Memory()\nif cuda:\n    m = m.cuda()", "y = m.blend(x)", "m.v = 0"),
        ("m = None if raw else Memory()", "if m is not None: y = m.blend(x)", "if m is not None:\n    m.v = 0"),
        ("m = Memory()", "y = x if raw else m.blend(x)", "if not raw:\n    m.v = 0"),
        ("m = Plain() if raw else Memory()", "y = m(x)", None),
        ("m = Memory()\nif many:\n    m = DataParallel(m)", "y = m(x)", None),
    ],
)
def test_a_statement_goes_under_the_conditions_of_its_names(tmp_path: Path, made: str, use: str, expected: str) -> None:
    project, anchor = project_of(tmp_path, f"{made}\nfor x in data:\n    {use}\n    here()\n")
    assert guards.guarded("m.v = 0", anchor, project) == expected


@pytest.mark.parametrize(
    ("source", "is_guarded"),
    [
        ("v = f()\nhere(); use(v)", False),
        ("v = 0\nif a:\n    v = f()\nhere(); use(v)", True),
        ("v = f() if a else 0.0\nhere(); use(v)", True),
        ("v = None\nif v is None:\n    v = f()\nhere(); use(v)", False),
        ("def g(v):\n    here(); use(v)\ng(f())", False),
        ("def g(v):\n    here(); use(v)\ng(f())\ng(0.25)", True),
        ("def g(v=None):\n    here(); use(v)\ng(f())", True),
    ],
)
def test_a_value_that_may_be_a_number_is_not_taken_for_a_tensor(tmp_path: Path, source: str, is_guarded: bool) -> None:
    project, _ = project_of(tmp_path, f"import torch\n{source}\n")
    call = next(each for each in source_nodes(project.file("train.py")) if each.text == "use(v)")
    edited = apply(project, guards.on_tensor(call.at(call.node.value.args[0]), ".detach()", project))
    assert ("v.detach() if torch.is_tensor(v) else v" in edited.file("train.py").text) is is_guarded
