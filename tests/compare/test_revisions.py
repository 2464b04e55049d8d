"""What the old run of `diff --rev` sees, and when it may be called the same."""

import os
import shutil
import subprocess
import sys

import pytest
from reruns import fingerprint, rerun
from support import gradblame, write

from gradblame.compare.revision import exported
from gradblame.launch.rerun.runner import Runner
from gradblame.settings import Options, Permissions

pytestmark = [pytest.mark.slow, pytest.mark.one_torch]
TRAIN = """
import torch
from proj.losses import SCALE
weight = torch.ones(3, requires_grad=True)
for step in range(9):
    (weight.square().sum() * SCALE).backward()
    weight.data -= 0.1 * weight.grad
    weight.grad = None
"""


def shell(folder, script):
    identity = {
        f"GIT_{who}_{what}": "test@example.invalid" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    environment = {**os.environ, **identity, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_ALLOW_PROTOCOL": "file"}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, check=True, capture_output=True)


REPOSITORIES = """
for name in lib main; do git init -q $name; (cd $name; echo old > train.py; git add .; git commit -m one); done
cd main; git submodule add ../lib lib; mkdir data; echo old > data/list; git add .; git commit -m lib
"""
# Each changes the working tree, and then a command must print "old" in the old run.
CHANGES = {
    "edited": ("echo new > train.py", "cat train.py"),
    "deleted folder": ("rm -r data", "cat data/*"),
    "added": ("echo new > data/more; git add .", "cat data/*"),
    "file in place of a folder": ("rm -r data; echo new > data; git add .", "cat data/list"),
    "link in place of a file": ("rm train.py; echo new > other; ln -s other train.py", "cat train.py"),
    "folder moved to another disk": ("mv data ../disk; ln -s ../disk data; echo old > data/x", "cat data/x"),
    "marked as unchanged": ("git update-index --assume-unchanged train.py; echo new > train.py", "cat train.py"),
    "skipped": ("git update-index --skip-worktree train.py; echo new > train.py", "cat train.py"),
    "submodule": ("echo new > lib/train.py", "cat lib/train.py"),
    "removed submodule": ("git rm lib", "cat lib/train.py"),
}


def old_view(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with Runner(Permissions()) as runner:
        return exported(runner, "HEAD", Options()).overlay


@pytest.mark.parametrize("name", CHANGES)
def test_the_old_run_sees_the_old_files(tmp_path, monkeypatch, name):
    change, reading = CHANGES[name]
    shell(tmp_path, REPOSITORIES + change)
    # As in a pre-commit hook.
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "main/.git/index"))
    before = fingerprint(tmp_path)
    overlay = old_view(tmp_path / "main", monkeypatch)
    assert rerun(tmp_path / "main", ["sh", "-c", reading], overlay)[1] == "old\n"
    assert fingerprint(tmp_path) == before


def test_a_filter_runs_only_for_changed_files_and_stores_nothing(tmp_path, monkeypatch):
    change = """
        git config filter.big.clean 'tr a-z A-Z'; git config filter.big.smudge 'touch .git/stored; tr A-Z a-z'
        echo '*.bin filter=big' > .gitattributes; echo old | tee a.bin b.bin; git add .; git commit -m data
        touch -d 2001-01-01 a.bin; echo new > b.bin
    """
    shell(tmp_path, REPOSITORIES + change)
    overlay = old_view(tmp_path / "main", monkeypatch)
    assert {os.path.basename(path): content.data for path, content in overlay.items()} == {"b.bin": b"old\n"}
    assert not (tmp_path / "main/.git/stored").exists()


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    write(folder / "train.py", TRAIN)
    write(folder / "src/proj/__init__.py", "")
    write(folder / "src/proj/losses.py", "SCALE = 1\n")
    write(folder / "notes.txt", "")
    shell(folder, "git init; git add .; git commit -m one")
    write(folder / "src/proj/losses.py", "SCALE = 3\n")
    return folder


def compared(project, path, *flags):
    command = f"cd {project}; PYTHONPATH={path} {sys.executable} train.py"
    done = gradblame(project, "diff", *flags, "--rev", "HEAD", "--", "sh", "-c", command)
    return done.returncode, " ".join((done.stdout or done.stderr).split())


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]], ids=["sandbox", "no sandbox"])
def test_absolute_paths_lead_to_the_old_code(project, flags):
    write(project / "train.py", TRAIN.replace("* SCALE", "* SCALE * 2"))
    status, said = compared(project, project / "src", *flags)
    assert status == 1 and "6.00 times larger" in said, said


def test_a_shallow_clone_is_told_how_to_get_the_revision(project):
    shell(project, f"git commit -am two; git clone --depth 1 file://{project} ../clone")
    done = gradblame(project.parent / "clone", "diff", "--rev", "HEAD~1", "train.py")
    assert done.returncode == 2 and "git fetch --unshallow" in " ".join(done.stderr.split()), done.stderr


def test_runs_that_both_loaded_an_installed_copy_are_not_called_the_same(project, tmp_path):
    shutil.copytree(project / "src", tmp_path / "installed")
    write(tmp_path / "installed/proj/losses.py", "SCALE = 2\n")
    status, said = compared(project, tmp_path / "installed")
    assert status == 2 and "installed/proj/losses.py, and not src/proj/losses.py" in said, said


def test_nor_are_runs_in_which_an_untracked_package_hid_the_old_module(project):
    (project / "src/proj/losses").mkdir()
    (project / "src/proj/losses.py").rename(project / "src/proj/losses/__init__.py")
    status, said = compared(project, "src")
    assert status == 2 and "losses/__init__.py, which git doesn't track" in said, said


def test_a_harmless_change_is_the_same_but_needs_the_sandbox_to_prove_it_of_other_files(project):
    write(project / "src/proj/losses.py", "SCALE = 2 - 1\n")
    write(project / "notes.txt", "read by anything at all")
    assert compared(project, "src")[0] == 0
    status, said = compared(project, "src", "--no-sandbox")
    assert status == 2 and "notes.txt" in said
