"""Edits change what they say, and not a byte more."""

from __future__ import annotations

import codecs
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gradblame.repair import patch
from gradblame.repair.drafts import CannotEdit, Project
from gradblame.repair.edits import Insert, Move, Remove, Replace, Wrap, apply
from gradblame.source.ownership import Ownership
from gradblame.source.syntax import SourceNode, source_nodes

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def project_with(folder: Path, data: bytes, name: str = "train.py") -> Project:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    return Project(Ownership(), str(folder))


def find(project: Project, text: str, name: str = "train.py") -> SourceNode:
    return next(piece for piece in source_nodes(project.file(name)) if piece.text == text)


def result(project: Project, *edits: Insert | Move | Remove | Replace | Wrap) -> str:
    return apply(project, edits).file("train.py").data.decode()


BEFORE = 'for x in data:  # naïve\n    y = f("é", x)\n\n    # learn\n    opt.step()  # now\n    y.backward()\n'
AFTER = (
    'for x in data:  # naïve\n    y = f("é", z)\n    if y:\n        pass\n\n'
    "    y.backward()\n    # learn\n    opt.step()  # now\n"
)
FORMS = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "mixed endings": lambda text: ("# a\n# b\r\n" + text).encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "latin-1": lambda text: ("# coding: latin-1\n" + text).encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}


def sample_edit(project: Project, name: str = "train.py") -> Project:
    call = find(project, 'f("é", x)', name)
    return apply(
        project,
        [
            Replace(call.at(call.node.args[1]).span, "z"),
            Insert(call.statement, "if y:\n    pass"),
            Move(find(project, "opt.step()", name), find(project, "y.backward()", name)),
        ],
    )


@pytest.mark.parametrize("form", FORMS)
def test_a_file_keeps_its_form_and_mode(tmp_path: Path, form: str) -> None:
    project = project_with(tmp_path, FORMS[form](BEFORE))
    (tmp_path / "train.py").chmod(0o751)
    patch.write(sample_edit(project))
    assert (tmp_path / "train.py").read_bytes() == FORMS[form](AFTER)
    assert (tmp_path / "train.py").stat().st_mode & 0o777 == 0o751
    assert os.listdir(tmp_path) == ["train.py"]


@needs_git
@pytest.mark.parametrize(
    ("form", "name"), [*((form, "train.py") for form in FORMS), ("plain", "my code/tré n.py"), ("plain", 'a"b.py')]
)
def test_git_applies_the_diff_in_a_folder_of_a_repository(tmp_path: Path, form: str, name: str) -> None:
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    folder = tmp_path / "experiments"
    diff = patch.diff(sample_edit(project_with(folder, FORMS[form](BEFORE), name), name))
    subprocess.run(["git", "apply"], input=diff, cwd=folder, check=True, capture_output=True)
    assert (folder / name).read_bytes() == FORMS[form](AFTER)


def test_the_diff_of_a_file_outside_the_start_folder_starts_above_both(tmp_path: Path) -> None:
    (tmp_path / "start").mkdir()
    edited = sample_edit(project_with(tmp_path / "start", BEFORE.encode(), "../lib/train.py"), "../lib/train.py")
    assert patch.base_folder(edited) == str(tmp_path.resolve())
    assert patch.diff(edited).startswith(b"--- a/lib/train.py\n")


def test_statements_that_share_a_line_are_given_their_own(tmp_path: Path) -> None:
    project = project_with(tmp_path, b"if a: b(); c()  # both\nd(); e()\nf(); g()\n")
    edited = result(project, Insert(find(project, "b()"), "new()"), Remove(find(project, "d()")))
    assert edited == "if a:\n    b()\n    new()\n    c()  # both\ne()\nf(); g()\n"


def test_wrapping_indents_the_code_and_not_the_strings(tmp_path: Path) -> None:
    project = project_with(tmp_path, b'a = 1\n# why\nf(\n    """one\ntwo""",\n)\n')
    edited = result(project, Wrap(find(project, "f").statement, "quiet()"))
    assert edited == 'a = 1\n# why\nwith quiet():\n    f(\n        """one\ntwo""",\n    )\n'


def test_the_comments_of_a_removed_statement_stay(tmp_path: Path) -> None:
    project = project_with(tmp_path, b"def f():\n    a()\n    # above\n    b()  # beside\n")
    assert result(project, Remove(find(project, "b()"))) == "def f():\n    a()\n    # above\n    # beside\n"


def test_an_edit_that_breaks_the_syntax_is_refused(tmp_path: Path) -> None:
    project = project_with(tmp_path, b"a = b\n")
    with pytest.raises(CannotEdit, match="syntax error"):
        result(project, Replace(find(project, "b").span, "b +"))


def test_no_file_is_written_if_one_changed_meanwhile(tmp_path: Path) -> None:
    project_with(tmp_path, BEFORE.encode(), "a.py")
    edited = sample_edit(sample_edit(project_with(tmp_path, BEFORE.encode(), "b.py"), "a.py"), "b.py")
    (tmp_path / "b.py").write_text("# the user's newer work\n")
    with pytest.raises(CannotEdit, match=r"b\.py changed"):
        patch.write(edited)
    assert (tmp_path / "a.py").read_bytes() == BEFORE.encode()
    assert (tmp_path / "b.py").read_text() == "# the user's newer work\n"
    assert sorted(os.listdir(tmp_path)) == ["a.py", "b.py"]


def test_a_read_only_file_is_left_alone(tmp_path: Path) -> None:
    edited = sample_edit(project_with(tmp_path, BEFORE.encode()))
    (tmp_path / "train.py").chmod(0o444)
    with pytest.raises(CannotEdit, match="read-only"):
        patch.write(edited)
    assert os.listdir(tmp_path) == ["train.py"]


def test_a_link_stays_a_link(tmp_path: Path) -> None:
    project = project_with(tmp_path, BEFORE.encode(), "real.py")
    (tmp_path / "train.py").symlink_to("real.py")
    patch.write(sample_edit(project))
    assert (tmp_path / "train.py").is_symlink()
    assert (tmp_path / "real.py").read_bytes() == AFTER.encode()


@pytest.mark.parametrize("name", ["env/site-packages/net.py", "vendor/net.py"])
def test_a_library_is_never_edited(tmp_path: Path, name: str) -> None:
    project_with(tmp_path, BEFORE.encode(), name)
    with pytest.raises(CannotEdit, match="library"):
        Project(Ownership(["vendor/*"]), str(tmp_path)).file(name)


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="the system has no extended attributes")
@pytest.mark.parametrize("has_twin", [False, True])
def test_extended_attributes_and_hard_links_stay(tmp_path: Path, has_twin: bool) -> None:
    project, path = project_with(tmp_path, BEFORE.encode()), tmp_path / "train.py"
    try:
        os.setxattr(path, "user.tag", b"x")
    except OSError:
        pytest.skip("the file system has no extended attributes")
    if has_twin:
        os.link(path, tmp_path / "twin.py")
    patch.write(sample_edit(project))
    assert os.getxattr(path, "user.tag") == b"x"
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [AFTER.encode()] * (1 + has_twin)
