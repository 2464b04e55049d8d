"""`record` and `diff` as a user runs them."""

import gzip
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from recordings import record_text
from support import environment, gradblame, python, write

from gradblame.compare.comparison import compare
from gradblame.compare.files import read_recording, to_bytes
from gradblame.report.files import read_report

pytestmark = [pytest.mark.slow, pytest.mark.one_torch]

# With no optimizer there is no compiler to import, which halves the time of a run.
MODEL = """
import torch

def loss_of(weight, x):
    return (x @ weight).tanh().square().{reduction}()
"""
TRAIN = """
import random

import numpy as np

shift = random.random() + np.random.rand() + np.random.default_rng().random()
import torch
from {package}model import loss_of

weight = torch.randn(4, 2, requires_grad=True)
scale = float(open("data/scale.txt").read())
open("log.txt", "w").write("overwritten")
for step in range(10**9):
    print("step", step + 1)
    loss_of(weight, scale * torch.randn(8, 4) + shift).backward()
    with torch.no_grad():
        weight -= 0.1 * weight.grad
    weight.grad = None
    torch.save(weight, "weights.pt")
"""
ONCE = "import torch\nw = torch.ones(3, requires_grad=True)\n({} * w).sum().backward()\n"


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    write(folder / "train.py", TRAIN.format(package=""))
    write(folder / "model.py", MODEL.format(reduction="mean"))
    write(folder / "data" / "scale.txt", "0.5")
    write(folder / "log.txt", "precious")
    write(folder / "weights.pt", "precious")
    return folder


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def committed(folder):
    write(folder / ".gitignore", "data/\n*.rec\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "Train"]):
        git(folder, *words)


def test_an_unseeded_endless_program_is_seeded_stopped_and_kept_from_the_files(project):
    write(project / "run.sh", f"{sys.executable} train.py\necho after > log.txt\n")
    before = contents(project)
    first = gradblame(project, "record", "--steps", "2", "-o", "../a.rec", "train.py")
    second = gradblame(project, "record", "-o", "../b.rec", "--", "sh", "run.sh")
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert first.stdout == "step 1\nstep 2\nstep 3\n"
    assert first.stderr.startswith("gradblame: recorded 2 steps in ../a.rec") and first.stderr.count("\n") == 1
    assert contents(project) == before

    done = gradblame(project.parent, "diff", "a.rec", "b.rec", "--json", "r.json")
    assert done.returncode == 0 and "the same up to rounding in 2 steps" in done.stdout
    assert "the old recording ends with step 2, and the new one with step 3" in done.stdout
    assert read_report(project.parent / "r.json").findings == []


def test_a_revision_is_compared_without_touching_the_repository(project):
    committed(project)
    write(project / "model.py", MODEL.format(reduction="sum"))
    before = contents(project)
    done = gradblame(project, "diff", "--json", "../r.json", "--html", "../r.html", "--rev", "HEAD", "train.py")
    assert done.returncode == 1, done.stderr
    assert contents(project) == before
    assert done.stdout.startswith("error[divergence]: every gradient is 16.00 times larger")
    (finding,) = json.loads((project.parent / "r.json").read_text())["findings"]
    assert (finding["kind"], finding["stage"]) == ("divergence", "gradients")
    assert finding["blame"] == {"file": "model.py", "line": 4}
    assert "<svg" in (project.parent / "r.html").read_text()


def test_a_package_that_is_installed_from_the_working_tree_is_taken_from_the_revision_too(project):
    write(project / "train.py", TRAIN.format(package="pkg."))
    write(project / "src" / "pkg" / "__init__.py", "")
    write(project / "src" / "pkg" / "model.py", MODEL.format(reduction="mean"))
    committed(project)
    write(project / "src" / "pkg" / "model.py", MODEL.format(reduction="sum"))
    path = os.pathsep.join(filter(None, [str(project / "src"), os.environ.get("PYTHONPATH")]))
    done = gradblame(
        project, "diff", "--rev", "HEAD", "--steps", "1", str(project / "train.py"), env={"PYTHONPATH": path}
    )
    assert done.returncode == 1 and "16.00 times larger" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("diff --rev nowhere train.py", "git knows no revision 'nowhere'"),
        ("diff --rev=--help train.py", "git knows no revision '--help'"),
        ("diff --rev HEAD fresh.py", "HEAD has no fresh.py"),
        ("diff --rev HEAD absent.py", "cannot open absent.py: no such file"),
        ("record -o a.rec absent.py", "cannot open absent.py: no such file"),
        ("record -o data/no/a.rec train.py", "cannot write data/no/a.rec: No such file or directory"),
        ("record -o model.py train.py", "cannot write model.py: that is the name of a Python file"),
        ("record -o a.rec fresh.py", "nothing was recorded: the program made no backward pass"),
        ("record -o a.rec -- sh -c false", "nothing was recorded: the program failed with exit status 1"),
        ("diff --json log.txt log.txt weights.pt", "cannot write log.txt: it is also an input of this command"),
        (
            "record -o weights.pt train.py",
            "cannot write weights.pt: it exists, and is not gradblame's recording; choose another path, or remove it",
        ),
        ("diff log.txt weights.pt", "log.txt: not a recording; `gradblame record -o FILE PROGRAM` makes one"),
    ],
)
def test_a_wrong_call_gets_one_line_and_loses_nothing(project, words, said):
    committed(project)
    write(project / "fresh.py", "")
    git(project, "add", "fresh.py")
    before = contents(project)
    done = gradblame(project, *words.split())
    assert (done.returncode, done.stderr) == (2, f"gradblame: {said}\n")
    assert contents(project) == before


def test_a_revision_needs_a_repository(project):
    done = gradblame(project, "diff", "--rev", "HEAD", "train.py", env={"GIT_CEILING_DIRECTORIES": str(project.parent)})
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "--rev needs a git repository" in done.stderr


def test_a_program_that_fails_midway_leaves_no_recording(tmp_path):
    write(tmp_path / "train.py", ONCE.format(2) + "raise ValueError('its own')")
    done = gradblame(tmp_path, "record", "-o", "a.rec", "train.py")
    assert done.returncode == 2 and "ValueError: its own" in done.stderr
    assert done.stderr.endswith("gradblame: nothing was recorded: the program failed (ValueError: its own)\n")
    assert not (tmp_path / "a.rec").exists()


def test_no_secret_is_in_a_recording_or_in_the_comparison_with_an_older_one(tmp_path):
    write(tmp_path / "site-packages" / "lib.py", "def scaled(x, key):\n    return x * 3")
    write(tmp_path / "site-packages" / "lib-1.2.dist-info" / "RECORD", "lib.py,,")
    source = "import lib, torch\nw = torch.ones(3, requires_grad=True)\nlib.scaled(w, 'SECRET').sum().backward()"
    write(tmp_path / "new.py", source)
    path = os.pathsep.join([str(tmp_path / "site-packages"), environment().get("PYTHONPATH", "")])
    gradblame(tmp_path, "record", "-o", "new.rec", "new.py", "--key=SECRET", env={"PYTHONPATH": path})
    assert b"SECRET" not in gzip.decompress((tmp_path / "new.rec").read_bytes())
    versions = read_recording(tmp_path / "new.rec").versions
    assert versions.keys() == {"gradblame", "python", "torch", "lib"} and versions["lib"] == "1.2"

    old = replace(record_text(tmp_path / "old.py", ONCE.format("len('SECRET')")), program=["old.py", "SECRET"])
    (tmp_path / "old.rec").write_bytes(to_bytes(old))
    done = gradblame(tmp_path, "diff", "--json", "-", "--html", "r.html", "new.rec", "old.rec")
    assert json.loads(done.stdout)["findings"][0]["kind"] == "divergence" and "error[divergence]" in done.stderr
    assert "SECRET" not in done.stdout + done.stderr + (tmp_path / "r.html").read_text()


def test_recordings_are_compared_without_torch(tmp_path):
    record_text(tmp_path / "a.py", ONCE.format(2))
    record_text(tmp_path / "b.py", ONCE.format(3))
    write(tmp_path / "torch.py", "raise ImportError('no torch here')")
    done = python(
        tmp_path,
        "-m",
        "gradblame",
        "diff",
        "--html",
        "r.html",
        "a.rec",
        "b.rec",
        env={"PYTHONPATH": os.pathsep.join([str(tmp_path), environment().get("PYTHONPATH", "")])},
    )
    assert done.returncode == 1 and "every gradient is 1.50 times larger" in done.stdout, done.stderr


RANKS = """
import os

import torch
import torch.distributed as dist

world, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
if world > 1:
    dist.init_process_group("gloo")
torch.manual_seed(0)
layer = torch.nn.Linear(4, 2)
for x in torch.randn(100, 8, 4):
    layer(x.chunk(world)[rank]).square().mean().backward()
    for weight in layer.parameters():
        if world > 1:
            dist.all_reduce(weight.grad)
        weight.data -= 0.1 * weight.grad / world
        weight.grad = None
"""


def test_ranks_under_a_launcher_are_compared_with_one_process(tmp_path):
    alone = record_text(tmp_path / "train.py", RANKS)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launcher += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    done = gradblame(tmp_path, "record", "-o", "b.rec", "--", *launcher, "train.py", env={"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0 and "recorded 3 steps on 2 ranks" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr
    assert compare(alone, read_recording(tmp_path / "b.rec")).outcome == "same"
