"""`gradblame run -- COMMAND`, on commands that need no torch: all passes through, and nothing is left behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import TIME_LIMIT_S, environment, gradblame, python, write

import gradblame as package
from gradblame.launch.commands import is_python_source
from gradblame.report.files import read_report

pytestmark = [pytest.mark.slow, pytest.mark.one_torch]

COUNTS_SIGNALS = """
import signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.5)
sys.exit(10 + len(seen))
"""


def started(folder, *args, **env):
    command = [sys.executable, "-m", "gradblame", "run", *args]
    process = subprocess.Popen(
        command, cwd=folder, env=environment(**env), stdout=subprocess.PIPE, text=True, start_new_session=True
    )
    assert process.stdout.readline() == "ready\n"
    return process


def test_arguments_stdin_and_the_status_pass_through(tmp_path):
    done = gradblame(tmp_path, "run", "--", "sh", "-c", 'cat; echo "$@"; exit 7', "sh", "--json", "a b", input="in\n")
    assert (done.returncode, done.stdout) == (7, "in\n--json a b\n")


def test_many_arguments_do_not_overfill_the_environment(tmp_path):
    assert gradblame(tmp_path, "run", "--", "sh", "-c", "echo $#", *["x" * 100] * 1500).stdout == "1499\n"


def test_a_command_that_dies_of_a_signal_takes_us_with_it_after_the_report(tmp_path):
    done = gradblame(tmp_path, "run", "--json", "r.json", "--", "sh", "-c", "kill -KILL $$")
    run = read_report(tmp_path / "r.json").run
    assert (done.returncode, run.ended, run.program[:2]) == (-signal.SIGKILL, "interrupted", ["--", "sh"])


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_arrives_once_whether_it_was_sent_to_us_or_to_the_group(tmp_path, send, number):
    with started(tmp_path, "--", sys.executable, "-c", COUNTS_SIGNALS, str(int(number))) as process:
        send(process.pid, number)
        assert process.wait(TIME_LIMIT_S) == 11


@pytest.mark.parametrize("killed", [False, True])
def test_nothing_is_left_behind(tmp_path, killed):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    write(tmp_path / "job.py", f"import time\nprint('ready', flush=True)\ntime.sleep({60 if killed else 0})")
    with started(tmp_path, "job.py", TMPDIR=str(scratch)) as process:
        if killed:
            assert len(list(scratch.iterdir())) == 1
            os.killpg(process.pid, signal.SIGKILL)
    deadline = time.monotonic() + (10 if killed else 0)
    while any(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("has_own", [False, True])
def test_a_child_without_torch_loads_next_to_nothing_and_keeps_its_sitecustomize(tmp_path, has_own):
    if has_own:
        write(tmp_path / "site" / "sitecustomize.py", "print('customised')")
    look = "import sys; print(sys.path, sys.modules.get('sitecustomize')); print(*sys.modules)"
    env = {"PYTHONPATH": str(tmp_path / "site")}
    *plain, before = python(tmp_path, "-c", look, env=env).stdout.splitlines()
    printed = gradblame(tmp_path, "run", "--", sys.executable, "-c", look, env=env).stdout
    # It has run in gradblame's own process too, whose output comes last.
    *ours, after = printed.removesuffix("customised\n").splitlines()
    assert ours == plain and ("customised" in ours) == has_own
    loaded = {name for name in after.split() if name not in before.split() and not name.startswith("importlib")}
    assert loaded - {"__future__", "warnings"} == {
        "gradblame",
        "gradblame.compat",
        "gradblame.compat.imports",
        "gradblame.launch",
        "gradblame.launch.startup",
    }


def test_the_pth_file_reaches_a_child_that_was_given_another_pythonpath(tmp_path):
    (tmp_path / "gradblame.pth").write_text((Path(package.__file__).parent / "launch" / "gradblame.pth").read_text())
    look = "import site, sys; site.addsitedir('.'); print('gradblame.launch.startup' in sys.modules)"
    assert python(tmp_path, "-c", look).stdout == "False\n"
    assert gradblame(tmp_path, "run", "--", "env", "PYTHONPATH=", sys.executable, "-c", look).stdout == "True\n"


def test_a_script_in_the_folder_runs_even_with_no_interpreter_line(tmp_path):
    write(tmp_path / "go.sh", "echo went $1").chmod(0o755)
    assert gradblame(tmp_path, "run", "--", "go.sh", "on").stdout == "went on\n"


def test_a_script_still_runs_in_our_own_process_after_two_dashes(tmp_path):
    write(tmp_path / "job.py", "import os\nprint('ready', os.getpid(), sep='\\n')")
    with started(tmp_path, "--", "job.py") as process:
        assert int(process.stdout.read()) == process.pid


@pytest.mark.parametrize(
    ("text", "mode", "is_source"),
    [
        ("import torch", 0o644, True),
        ("#!/usr/bin/env python3\nimport torch", 0o755, True),
        ("#!/other/venv/bin/python\nimport torch", 0o755, False),
        ("#!/bin/sh\nls", 0o755, False),
        ("python train.py", 0o755, False),
    ],
)
def test_a_file_with_no_suffix_is_known_by_its_contents(tmp_path, text, mode, is_source):
    write(tmp_path / "train", text).chmod(mode)
    assert is_python_source(str(tmp_path / "train")) == is_source


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("run -- no-such-launcher x", "cannot run no-such-launcher: no such command"),
        ("run -- go.sh", "it is not executable"),
        ("run -- ./lost", "the interpreter in its #! line is missing"),
        ("run go.sh 3", "to run a command, write: -- go.sh ..."),
        ("run sh go.sh", "to run a command, write: -- sh ..."),
    ],
)
def test_a_command_that_cannot_run_gets_one_line(tmp_path, call, complaint):
    write(tmp_path / "go.sh", "python train.py")
    write(tmp_path / "lost", "#!/no/such/shell\n").chmod(0o755)
    done = gradblame(tmp_path, *call.split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and complaint in done.stderr
