"""Children inherit the watch: spawned, forked or executed. Most are forks here, which need not import torch again."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import asdict

import pytest
from support import gradblame, python, write

from gradblame.launch.board import Status, this_machine
from gradblame.launch.job import Job
from gradblame.report.files import read_report

pytestmark = pytest.mark.slow

# With no optimizer, since making one takes seconds of imports.
TRAINING = """
import multiprocessing, os, subprocess, sys, time, torch
fork = multiprocessing.get_context("fork")
def train(steps=3, term=None):
    w = torch.ones(1, requires_grad=True)
    for _ in range(steps):
        (term or torch.sin)(w).sum().backward()
        w.grad = None
def in_child(target, *args):
    child = fork.Process(target=target, args=args)
    child.start()
    return child
"""
PYTHON = shlex.quote(sys.executable)


def run(folder, ending, *args):
    write(folder / "train.py", TRAINING + ending)
    done = gradblame(folder, "run", "--json", "r.json", *args or ["train.py"])
    return done, read_report(folder / "r.json")


def blamed(folder, report):
    """The comment on each blamed line, and its kind."""
    lines = (folder / "train.py").read_text().splitlines()
    return {lines[f.blame.line - 1].rpartition("# ")[2]: f.kind for f in report.findings if f.severity != "note"}


def test_every_sort_of_fork_is_watched_however_it_ends(tmp_path):
    ending = """
def crash(_=None):
    w = torch.ones(1, requires_grad=True)
    w += 1  # crashed
def pooled(_):
    train(term=lambda w: (-w).sqrt())  # pool
def sleeper():
    train(term=lambda w: (-w).log())  # terminated
    ready.set()
    time.sleep(60)
ready = fork.Event()
in_child(crash).join()
with fork.Pool(2) as pool:
    pool.map(pooled, range(2), 1)
child = in_child(sleeper)
ready.wait()
child.terminate()
child.join()
print(child.exitcode)
if not os.fork():
    train(9, lambda w: (w + 1).acos())  # os.fork
    os._exit(0)
os.wait()
in_child(lambda: (time.sleep(0.5), train(term=lambda w: (w + 1).asin())))  # never joined
"""
    done, report = run(tmp_path, ending, "--strict", "train.py")
    nans = dict.fromkeys(["pool", "terminated", "os.fork", "never joined"], "non-finite")
    assert blamed(tmp_path, report) == {"crashed": "inplace-write", **nans}
    assert (done.returncode, done.stdout, report.run.steps, report.run.unchecked) == (1, "-15\n", 9, [])
    assert (done.stderr.count("[non-finite]:"), done.stderr.count("gradblame:")) == (4, 1)
    traceback = done.stderr[done.stderr.index("Traceback") : done.stderr.index("RuntimeError")]
    assert [line.rpartition(" ")[2] for line in traceback.splitlines() if "File" in line] == [
        "_bootstrap",
        "run",
        "crash",
    ]


@pytest.mark.one_torch
def test_a_crash_that_a_pool_raises_again_is_the_workers_finding(tmp_path):
    ending = """
def twice():
    loss = torch.ones(1, requires_grad=True).exp()
    loss.backward()
    loss.backward()  # fault
with fork.Pool(1) as pool:
    pool.apply(twice)
"""
    done, report = run(tmp_path, ending)
    assert (done.returncode, len(report.findings), blamed(tmp_path, report)) == (1, 1, {"fault": "stale-graph"})


def test_data_loader_workers_are_left_alone(tmp_path):
    ending = """
class Data(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, index): return torch._C._len_torch_function_stack() + torch.is_anomaly_enabled()
if __name__ == "__main__":
    for start in ("fork", "spawn"):
        for watched in torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context=start):
            print(int(watched))
    train()
    print(sum(name.endswith(".status") for name in os.listdir(os.environ["GRADBLAME_JOB"])))
"""
    done, report = run(tmp_path, ending, "--strict", "train.py")
    assert (done.returncode, done.stdout.split(), report.run.unchecked) == (0, [*"0000", "1"], [])


def test_a_shell_script_in_another_folder_keeps_pythons_traceback_and_the_names_of_files(tmp_path):
    write(tmp_path / "go.sh", f"#!/bin/sh\nset -e\ncd /\n{PYTHON} {shlex.quote(str(tmp_path))}/train.py").chmod(0o755)
    done, report = run(tmp_path, "w = torch.ones(1, requires_grad=True)\nw += 1  # crashed", "--", "./go.sh")
    assert done.stderr.partition("\nerror[inplace-write]")[0] == python(tmp_path, str(tmp_path / "train.py")).stderr
    assert (done.returncode, report.run.ended, report.findings[0].blame.file) == (1, "exception", "train.py")


@pytest.mark.one_torch
@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's /proc")
def test_a_child_that_cannot_be_watched_is_named_and_fails_strict(tmp_path):
    write(tmp_path / "hidden.py", "import time, torch\ntime.sleep(1)")
    done, report = run(tmp_path, "", "--strict", "--", "env", "-u", "GRADBLAME_JOB", sys.executable, "hidden.py", "KEY")
    [unchecked] = report.run.unchecked
    assert (done.returncode, unchecked.what) == (1, "processes") and unchecked.names[0].endswith(" hidden.py ...")


@pytest.mark.one_torch
def test_a_child_that_is_killed_keeps_its_findings_and_is_named(tmp_path):
    ending = "in_child(lambda: (train(term=lambda w: (-w).sqrt()), os.kill(os.getpid(), 9))).join()  # fault"
    done, report = run(tmp_path, ending)
    assert blamed(tmp_path, report) == {"fault": "non-finite"} and "which was killed" in done.stderr


@pytest.mark.one_torch
@pytest.mark.parametrize(("flag", "status", "ended"), [("--steps=2", 0, "steps"), ("--halt", 1, "halted")])
def test_a_stop_unwinds_a_parent_that_waits_for_results(tmp_path, flag, status, ended):
    ending = """
results = fork.Queue()
in_child(lambda: (train(9, lambda w: (-w).sqrt()), results.put(1)))
try:
    results.get()
    print("went on")
finally:
    print("cleaned up")
"""
    done, report = run(tmp_path, ending, flag, "train.py")
    assert (done.returncode, done.stdout, report.run.ended) == (status, "cleaned up\n", ended)
    assert "Traceback" not in done.stderr


@pytest.mark.one_torch
def test_a_stop_keeps_a_shell_script_from_going_on_even_if_its_python_has_no_psutil(tmp_path):
    script = f"{PYTHON} -c 'import sys; sys.modules.update(psutil=None); import train'; touch published"
    done, report = run(tmp_path, "train(9)", "--steps", "2", "--", "sh", "-c", script)
    assert (done.returncode, report.run.ended, report.run.steps) == (0, "steps", 2)
    assert not (tmp_path / "published").exists()


@pytest.mark.one_torch
def test_a_pid_counts_only_on_its_own_machine_and_a_zombie_is_dead():
    with Job("", {}) as job, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        for name, machine in (("here", this_machine()), ("there", "a container")):
            job.board.write(f"{name}.status", json.dumps(asdict(Status(name, child.pid, machine, name, trains=True))))
        assert job.unfinished() == ["here, which still runs", "there, which still runs"]
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert job.unfinished() == ["here, which was killed", "there, which still runs"]


@pytest.mark.one_torch
def test_halt_ends_a_job_that_is_stuck_outside_python(tmp_path):
    ending = """
import ctypes, gradblame.launch.job
gradblame.launch.job._OBEY_S = 0.5
def hang():
    c, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(99)
    c.pthread_mutex_lock(mutex), c.pthread_mutex_lock(mutex)
in_child(lambda: (train(), hang()))
in_child(lambda: (time.sleep(0.5), train(term=lambda w: (-w).sqrt())))  # fault
hang()
"""
    done, report = run(tmp_path, ending, "--halt", "train.py")
    assert (done.returncode, report.run.ended, blamed(tmp_path, report)) == (1, "halted", {"fault": "non-finite"})


@pytest.mark.one_torch
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's sockets with no file")
@pytest.mark.parametrize(
    "trouble",
    ['rm -r "$GRADBLAME_JOB"', "ulimit -f 0"],
    ids=["folder-removed", "no-room"],
)
def test_a_finding_reaches_the_job_without_its_folder(tmp_path, trouble):
    script = f"{trouble}; {PYTHON} -B train.py"
    done, report = run(tmp_path, "train(term=lambda w: (-w).sqrt())  # fault", "--strict", "--", "sh", "-c", script)
    assert (done.returncode, blamed(tmp_path, report), report.run.unchecked) == (1, {"fault": "non-finite"}, [])
    assert done.stderr.count("[non-finite]:") == done.stderr.count("gradblame:") == 1


@pytest.mark.one_torch
def test_a_process_that_cannot_reach_the_job_reports_for_itself_and_fails_strict(tmp_path):
    ending = """
import atexit
if len(sys.argv) == 1:
    os.execv(sys.executable, [sys.executable, "-c", "import time; time.sleep(0.5); import train", "again"])
atexit.register(print, "cleaned up")
train(term=lambda w: (-w).sqrt())
"""
    done, _ = run(tmp_path, ending, "--strict", "train.py")
    assert done.stderr.count("[non-finite]:") == 1 and "reports for itself" in done.stderr
    assert (done.returncode, done.stdout) == (1, "cleaned up\n")
