"""The checks on the simulated device, with float64 and without. None of this says how a real GPU behaves."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
CAN_SIMULATE = torch.__version__.startswith("2.13") and not torch.version.cuda and sys.platform == "linux"


@pytest.mark.one_torch
@pytest.mark.skipif(not (CAN_SIMULATE and shutil.which("g++")), reason="needs torch 2.13's CPU build, Linux and g++")
@pytest.mark.parametrize("options", ["", "mps"])
def test_checks_and_recomputations(options):
    command = [sys.executable, HERE.parent / "device_standin.py", sys.executable, HERE / "on_device.py", options]
    done = subprocess.run(command, env={**os.environ, "STANDIN": options}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
