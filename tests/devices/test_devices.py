"""On the simulated CUDA device of device_standin.py. None of this says how a real GPU behaves."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from casebook import first_spellings

TESTS = Path(__file__).parents[1]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.one_torch,
    pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="the stand-in is written against torch 2.13"),
    pytest.mark.skipif(torch.version.cuda is not None, reason="the stand-in needs a CPU build"),
    pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="the stand-in needs Linux and g++"),
]


def on_device(*arguments, options=""):
    command = [sys.executable, TESTS / "device_standin.py", sys.executable, *arguments]
    environment = {**os.environ, "STANDIN": options, "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_every_case_that_runs_there_gets_its_kind_and_line_and_correct_ones_stay_quiet(tmp_path):
    results, names = {}, [case.name for case in first_spellings() if not case.truth.get("own_process")]
    # A failed assertion leaves a device unusable, so the rest then need a new process.
    while left := [name for name in names if name not in results]:
        done = on_device(TESTS / "devices/run_cases.py", tmp_path, *left, options="default,lenient")
        lines = [json.loads(line[7:]) for line in done.stdout.splitlines() if line.startswith("RESULT ")]
        assert lines, done.stderr
        results |= dict(lines)
    cannot_run = [name for name, result in results.items() if result == "cannot run"]
    print(f"{len(results) - len(cannot_run)} of {len(results)} cases ran")
    assert {name: result for name, result in results.items() if result not in ("right", "cannot run")} == {}
    assert len(cannot_run) < len(results) / 5


@pytest.mark.parametrize("options", ["", "mps"])
def test_programs(options):
    selection = ["-k", "every_device"] if options else []
    done = on_device(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        TESTS / "devices/crashes.py",
        TESTS / "devices/programs.py",
        *selection,
        options=options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
