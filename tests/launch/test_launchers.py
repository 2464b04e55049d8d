"""`gradblame run` around the real launchers, with two gloo ranks on loopback."""

import shlex
import signal
import socket
import sys

import pytest
from support import gradblame, write

from gradblame.report.files import read_report

pytestmark = pytest.mark.slow

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "MASTER_ADDR": "127.0.0.1"}
DDP = """
import os, sys, torch, torch.distributed as dist
def train(rank=None, fault=sys.argv[-1]):
    dist.init_process_group("gloo", **{} if rank is None else {"rank": rank, "world_size": 2})
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, 9 if fault in ("crash", "bypass") else 10**9):
        optimizer.zero_grad()
        x, is_due = torch.randn(8, 4) + dist.get_rank(), dist.get_rank() == 1 and step == 3
        y = (model.module if fault == "bypass" else model)(x).sigmoid()  # bypass
        if fault == "crash" and is_due:
            y += 1  # crash
        if fault == "nan" and is_due:
            y = (-y).sqrt()  # nan
        y.square().mean().backward()
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()
"""
CONSOLE_SCRIPT = """
import sys
sys.path.append(".")
from train import main
if __name__ == "__main__":
    sys.exit(main())
"""
LIGHTNING = """
import sys, lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(4, 4)
    def training_step(self, x, index):
        y = self.net(x).sigmoid()
        if sys.argv[2] == "crash" and self.global_rank == 1 and index == 2:
            y += 1  # crash
        return y.square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
if __name__ == "__main__":
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=sys.argv[1], max_epochs=1, **quiet)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(80, 4), 4))
    print("went on")
"""
ACCELERATE = """
import torch
from accelerate import Accelerator
accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(4, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.01))
for x in torch.randn(8, 8, 4) + accelerator.process_index:
    optimizer.zero_grad()
    accelerator.backward(accelerator.unwrap_model(model)(x).square().mean())  # bypass
    optimizer.step()
accelerator.wait_for_everyone()
accelerator.end_training()
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


@pytest.fixture
def torchrun(port):
    return [
        sys.executable,
        *f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split(),
    ]


@pytest.fixture
def run(tmp_path, port):
    def run(source, *args):
        """The finished command, its report, and each alarm's kind, comment and ranks."""
        lines = write(tmp_path / "train.py", source).read_text().splitlines()
        done = gradblame(tmp_path, "run", "--json", "r.json", *args, env={**LOOPBACK, "MASTER_PORT": port})
        report = read_report(tmp_path / "r.json")
        assert [path.name for path in tmp_path.glob("*.json")] == ["r.json"]
        assert (report.run.ranks, report.run.internal_errors) == ([0, 1], 0), done.stderr
        assert not any(part.what == "processes" for part in report.run.unchecked)
        # Lightning kills rank 0, and with it gradblame, if it finds rank 1 dead first.
        assert done.stderr.count("gradblame (") == 1 or done.returncode == -signal.SIGKILL
        alarms = [finding for finding in report.findings if finding.severity != "note"]
        return (
            done,
            report,
            [(f.kind, f.blame and lines[f.blame.line - 1].rpartition("# ")[2], f.ranks) for f in alarms],
        )

    return run


def test_torchrun_gives_the_crash_on_rank_1_first_and_its_own_status(run, torchrun):
    done, report, alarms = run(DDP + "train()", "--", *torchrun, "train.py", "crash")
    assert (done.returncode, report.run.ended, alarms) == (1, "exception", [("inplace-write", "crash", [1])])
    assert "ChildFailedError" in done.stderr and done.stderr.count("error[inplace-write]:") == 1


def test_halt_on_rank_1_ends_a_shell_script_around_torchrun(run, torchrun, tmp_path):
    write(tmp_path / "go.sh", f"#!/bin/sh\n{shlex.join(torchrun)} train.py nan\necho went on").chmod(0o755)
    done, report, alarms = run(DDP + "train()", "--halt", "--", "./go.sh")
    assert (done.returncode, done.stdout.count("went on"), report.run.ended) == (1, 0, "halted")
    assert (
        alarms == [("non-finite", "nan", [1])] and done.stderr.count("error[") == 1 and "Traceback" not in done.stderr
    )


def test_a_console_script_that_calls_mp_spawn_fails_strict_with_its_drift(run, tmp_path):
    main = "def main():\n    torch.multiprocessing.spawn(train, nprocs=2)"
    script = f"#!{sys.executable}\n{CONSOLE_SCRIPT}"
    write(tmp_path / "bin" / "fit", script).chmod(0o755)
    done, _, alarms = run(DDP + main, "--strict", "--", "bin/fit", "bypass")
    assert (done.returncode, alarms) == (1, [("split-replicas", "bypass", [0, 1])])


def test_steps_ends_mp_spawn_in_a_plain_script(run):
    main = "if __name__ == '__main__':\n    torch.multiprocessing.spawn(train, nprocs=2)\n    print('went on')"
    done, report, alarms = run(DDP + main, "--steps", "4", "--strict", "train.py")
    assert (done.returncode, report.run.ended, report.run.steps, alarms) == (0, "steps", 4, [])
    assert "went on" not in done.stdout and "Traceback" not in done.stderr


def test_accelerate_launch(run, port):
    pytest.importorskip("accelerate")
    # `--multi_gpu` is its only way to start several processes without MPI. The script keeps them on the CPU.
    launcher = "-m accelerate.commands.launch --multi_gpu --num_processes 2"
    launcher += f" --main_process_ip 127.0.0.1 --main_process_port {port}"
    done, _, alarms = run(ACCELERATE, "--", sys.executable, *launcher.split(), "train.py")
    assert (done.returncode, alarms) == (0, [("split-replicas", "bypass", [0, 1])]), done.stderr


def test_lightnings_own_launcher_gives_the_crash_on_rank_1_first(run):
    pytest.importorskip("lightning")
    done, _, alarms = run(LIGHTNING, "train.py", "ddp", "crash")
    assert done.returncode != 0 and alarms == [("inplace-write", "crash", [1])]


def test_steps_ends_lightnings_ddp_spawn_whose_parent_waits_for_results(run):
    pytest.importorskip("lightning")
    done, report, alarms = run(LIGHTNING, "--steps", "5", "train.py", "ddp_spawn", "none")
    assert (done.returncode, report.run.ended, report.run.steps, alarms) == (0, "steps", 5, [])
    assert "went on" not in done.stdout
