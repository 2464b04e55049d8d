"""`gradblame run` on real training: what it prints, what it writes, and its exit status."""

import os
import signal

import pytest
from support import gradblame, python, write

from gradblame.report.files import read_report

TRAINING = """
import os, signal, sys, torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def train(steps, clear=True):
    for step in range(1, steps + 1):
        if clear:
            optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
        print(step, flush=True)
"""
TWICE = "loss = model(torch.randn(8, 4)).exp().mean()\nloss.backward()\nloss.backward()"


def run(folder, ending, *flags):
    write(folder / "train.py", TRAINING + ending)
    done = gradblame(folder, "run", "--json", "r.json", *flags, "train.py")
    return done, read_report(folder / "r.json")


def kinds(report):
    return [finding.kind for finding in report.findings if finding.severity != "note"]


def test_a_crash_gives_pythons_traceback_and_then_the_finding(tmp_path):
    done, report = run(tmp_path, TWICE, "--html", "r.html")
    traceback, _, ours = done.stderr.partition("\nerror[stale-graph]")
    assert traceback == python(tmp_path, "train.py").stderr
    assert (done.returncode, report.run.ended, kinds(report)) == (1, "exception", ["stale-graph"])
    assert ours.splitlines()[-1].startswith("gradblame: 1 error in 1 step (train.py:")
    assert "loss.backward()" in (tmp_path / "r.html").read_text()

    (tmp_path / "train.py").unlink()
    assert gradblame(tmp_path, "report", "r.json").stdout == "error[stale-graph]" + ours


def test_a_silent_fault_is_printed_once_and_keeps_the_exit_status(tmp_path):
    done, report = run(tmp_path, "train(8, clear=False)")
    assert (done.returncode, report.run.ended, kinds(report)) == (0, "finished", ["stale-grad"])
    assert done.stderr.count("[stale-grad]:") == 1


@pytest.mark.parametrize(("ending", "status"), [("", 1), ("sys.exit(5)", 5)])
def test_strict_turns_only_success_into_1(tmp_path, ending, status):
    assert run(tmp_path, f"train(8, clear=False)\n{ending}", "--strict")[0].returncode == status


def test_halt_exits_1_even_if_the_script_swallows_it(tmp_path):
    done, report = run(tmp_path, "try: train(30, clear=False)\nexcept BaseException: sys.exit(4)", "--halt")
    assert (done.returncode, report.run.ended) == (1, "halted") and "30" not in done.stdout


def test_steps_unwinds_a_clean_run_which_ends_with_one_line(tmp_path):
    done, report = run(tmp_path, "try: train(9)\nfinally: os.chdir('..'); print('saved')", "--steps", "2", "--strict")
    assert (done.returncode, done.stdout, report.run.ended, report.run.steps) == (0, "1\n2\nsaved\n", "steps", 2)
    assert done.stderr.count("\n") == 1 and "no faults found" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_script_as_it_would_have_and_the_report_is_current(tmp_path, number):
    done, report = run(tmp_path, f"train(8, clear=False)\nsignal.raise_signal({int(number)})\nprint('went on')")
    assert (done.returncode, done.stdout.split()[-1]) == (-number, "8")
    assert (report.run.ended, report.run.steps, kinds(report)) == ("interrupted", 8, ["stale-grad"])


def test_even_a_killed_script_leaves_what_was_found(tmp_path):
    done, report = run(tmp_path, "train(8, clear=False)\nsignal.raise_signal(signal.SIGKILL)")
    assert (done.returncode, report.run.ended, kinds(report)) == (-signal.SIGKILL, "interrupted", ["stale-grad"])


def test_a_thread_that_trains_after_the_script_has_ended_is_waited_for(tmp_path):
    assert run(tmp_path, "import threading\nthreading.Timer(0.5, train, [3]).start()")[1].run.steps == 3


def test_a_script_may_use_gradblame_before_it_imports_torch(tmp_path):
    write(tmp_path / "train.py", "from gradblame import watch\n" + TRAINING + "train(2)")
    done = gradblame(tmp_path, "run", "train.py")
    assert done.returncode == 0 and "in 2 steps" in done.stderr


def test_a_scripts_own_watch_counts_for_strict_and_pdb_does_not_halt_it_without_a_terminal(tmp_path):
    ending = "import gradblame\nwith gradblame.watch() as watch:\n    train(8, clear=False)\nprint(len(watch.findings))"
    done, report = run(tmp_path, ending, "--strict", "--pdb")
    assert (done.returncode, done.stdout.split()) == (1, [*"12345678", "1"])
    assert (kinds(report), report.run.steps, report.modules[0].name) == (["stale-grad"], 8, "model")
    assert [done.stderr.count(text) for text in ("[stale-grad]:", "1 warning in", "was not opened")] == [1, 1, 1]
    assert report.versions.keys() == {"gradblame", "python", "torch"}


def test_no_secret_reaches_a_shared_file_and_the_report_names_its_libraries(tmp_path):
    write(tmp_path / "site-packages" / "lib.py", "def root(x, key):\n    return (-x.abs()).sqrt()")
    write(tmp_path / "site-packages" / "lib-1.2.dist-info" / "RECORD", "lib.py,,")
    ending = """
sys.path.append("site-packages")
import lib
kept = {sys.argv[1]: []}
for step in range(70):
    kept[sys.argv[1]].append(model(torch.randn(8, 4)).sum())
    train(1)
lib.root(model.weight, "SECRET").sum().backward()  # SECRET
"""
    write(tmp_path / "train.py", TRAINING + ending)
    outputs = ["--json", "r.json", "--html", "r.html", "--sarif", "r.sarif"]
    gradblame(tmp_path, "run", "--level", "deep", *outputs, "train.py", "MY_SECRET")
    report = read_report(tmp_path / "r.json")
    assert (sorted(kinds(report)), report.versions["lib"]) == (["graph-leak", "non-finite"], "1.2")
    assert [name for name in outputs[1::2] if "SECRET" in (tmp_path / name).read_text()] == []


def test_a_forked_child_neither_reports_nor_writes(tmp_path):
    write(tmp_path / "fork.py", "import os\nif os.fork():\n    os.wait()\n    print(open('r.json').read())")
    done = gradblame(tmp_path, "run", "--json", "r.json", "fork.py")
    assert '"interrupted"' in done.stdout and done.stderr.count("gradblame:") == 1
    assert read_report(tmp_path / "r.json").run.ended == "finished"


def test_a_path_that_goes_bad_during_the_run_leaves_the_exit_status_alone(tmp_path):
    (tmp_path / "out").mkdir()
    write(tmp_path / "tidy.py", "import shutil\nshutil.rmtree('out')")
    done = gradblame(tmp_path, "run", "--json", "out/r.json", "tidy.py")
    assert done.returncode == 0 and "cannot write out/r.json" in done.stderr


def test_a_job_with_its_streams_closed_runs_to_its_end(tmp_path):
    write(tmp_path / "job.py", "import ctypes, time\nctypes.CDLL(None).write(2, b'warning', 7)\ntime.sleep(1)")
    done = gradblame(tmp_path, "run", "--json", "r.json", "job.py", preexec_fn=lambda: os.closerange(1, 3))
    assert (done.returncode, read_report(tmp_path / "r.json").run.ended) == (0, "finished")


def test_a_torch_that_is_too_old_runs_unwatched_and_says_so(tmp_path):
    write(tmp_path / "torch.py", "__version__ = '2.1.0'")
    write(tmp_path / "train.py", "import torch\nprint('trained')")
    done = gradblame(tmp_path, "run", "--json", "r.json", "train.py")
    assert (done.returncode, done.stdout) == (0, "trained\n") and "older than 2.6; the program runs" in done.stderr
    assert read_report(tmp_path / "r.json").run.internal_errors == 1
