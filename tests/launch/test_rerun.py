"""`fix` and `record` run a program in one way: any launcher, no trace, and no verdict on more than was run."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from reruns import fingerprint
from support import environment, gradblame, write

from gradblame.launch.rerun.runner import Runner
from gradblame.settings import Options, Permissions

CARRIES_STATE = """
import os, sys, torch
import torch.distributed as dist

def train(rank):
    dist.init_process_group("gloo", {store}, rank=rank, world_size=2)
    cell = torch.nn.parallel.DistributedDataParallel(torch.nn.RNNCell(4, 4))
    optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
    state = torch.zeros(8, 4)
    for batch in torch.utils.data.DataLoader(torch.randn(48, 4) + rank, 8, num_workers=1, timeout=60):
        state = cell(batch, state)
        optimizer.zero_grad()
        state.square().mean().backward()
        optimizer.step()
        torch.save(cell.state_dict(), "last.pt")
    dist.destroy_process_group()

if __name__ == "__main__":
    {start}
"""
UPLOADS = """
import atexit, socket, torch

def put(name):
    socket.create_connection({address}).send(name.encode())

put("start")
atexit.register(put, "at exit")
weight = torch.ones(3, requires_grad=True)
try:
    for step in range({steps}):
        weight.square().sum().backward()
        weight.data -= 0.1 * weight.grad
        weight.grad = None
finally:
    put("finally")
"""
TRAINS = """
import torch
weight = torch.ones(3, requires_grad=True)
for step in range({steps}):
    (weight.square().sum() * {scale}).backward()
    weight.data -= 0.1 * weight.grad
    weight.grad = None
"""


@pytest.mark.parametrize("launcher", ["torchrun", "spawn"])
def test_a_job_of_two_ranks_is_repaired_and_then_recorded(tmp_path, launcher):
    work = tmp_path / "work"
    if launcher == "torchrun":
        text = CARRIES_STATE.format(store="None", start="train(int(os.environ['RANK']))")
        command = f"{sys.executable} -m torch.distributed.run --standalone --nproc-per-node 2 train.py > train.log"
        program = ["--", "sh", "-c", command]
    else:
        store = "f'file://{os.getcwd()}/store'"
        text = CARRIES_STATE.format(
            store=store, start="torch.multiprocessing.start_processes(train, nprocs=2, start_method='fork')"
        )
        program = ["train.py"]
    write(work / "train.py", text)
    write(work / "last.pt", "a week of training")
    write(work / "train.log", "its log")
    before = fingerprint(work)
    # The longest for which the sockets of a DataLoader's workers still have room.
    temporary = f"/tmp/gradblame-test-{os.getpid()}".ljust(75, "-")
    os.mkdir(temporary)
    how = {"env": {"GLOO_SOCKET_IFNAME": "lo", "TMPDIR": temporary}}
    try:
        fixed = gradblame(work, "fix", *program, **how)
        assert fixed.returncode == 0 and "+        state = state.detach()" in fixed.stdout, fixed.stderr
        assert fingerprint(work) == before
        subprocess.run(["git", "apply"], cwd=work, input=fixed.stdout, text=True, check=True)
        recorded = gradblame(work, "record", "-o", "../a.rec", *program, **how)
        assert "recorded 3 steps on 2 ranks" in recorded.stderr, recorded.stderr
    finally:
        os.rmdir(temporary)


def received(server):
    server.setblocking(False)
    names = []
    while True:
        try:
            names.append(server.accept()[0].recv(99).decode())
        except BlockingIOError:
            return names


@pytest.mark.parametrize("command", [["record", "-o", "a.rec"], ["fix", "--steps", "3"]], ids=["record", "fix"])
def test_nothing_is_uploaded_and_even_with_the_network_no_unfinished_model(tmp_path, command):
    with socket.create_server(("127.0.0.1", 0)) as server:
        write(tmp_path / "train.py", UPLOADS.format(address=server.getsockname(), steps=100))
        done = gradblame(tmp_path, *command, "train.py")
        said = " ".join(done.stderr.split())
        assert done.returncode and not received(server)
        assert f"connection to 127.0.0.1:{server.getsockname()[1]}; --allow-network" in said
        assert gradblame(tmp_path, *command, "--allow-network", "train.py").returncode == 0
        assert received(server) == ["start"]
        write(tmp_path / "train.py", UPLOADS.format(address=server.getsockname(), steps=2))
        done = gradblame(tmp_path, *command, "--allow-network", "--", sys.executable, "train.py")
        assert (done.returncode, received(server)) == (0, ["start", "finally"]) and "Exception" not in done.stderr


def test_a_model_that_is_not_in_the_cache_names_the_host_and_the_flag(tmp_path):
    pytest.importorskip("huggingface_hub")
    write(tmp_path / "train.py", "import huggingface_hub\nhuggingface_hub.hf_hub_download('a/b', 'config.json')\n")
    own = {"HF_HOME": str(tmp_path / "cache"), "HF_ENDPOINT": "http://127.0.0.1:1"}
    done = gradblame(tmp_path, "record", "-o", "a.rec", "train.py", env=own)
    assert "huggingface.co" in (last := done.stderr.splitlines()[-1]) and "--allow-network" in last


def test_every_training_of_a_job_is_compared_or_the_verdict_says_where_it_stopped(tmp_path):
    def recorded(name, smoke_steps, scale, then="train.py"):
        write(tmp_path / "check.py", TRAINS.format(steps=smoke_steps, scale=1))
        write(tmp_path / "train.py", TRAINS.format(steps=9, scale=scale))
        command = f"{sys.executable} check.py && {sys.executable} {then}"
        assert gradblame(tmp_path, "record", "-o", name, "--", "sh", "-c", command).returncode == 0

    def verdict(old, new):
        done = gradblame(tmp_path, "diff", old, new)
        return done.returncode, " ".join(done.stdout.rpartition("gradblame: ")[2].split())

    recorded("a.rec", 1, 1)
    recorded("b.rec", 1, 3)
    recorded("c.rec", 9, 1)
    status, said = verdict("a.rec", "b.rec")
    assert status == 1 and "of train.py" in said
    status, said = verdict("c.rec", "c.rec")
    assert status == 0 and "stopped in check.py" in said
    status, said = verdict("a.rec", "c.rec")
    assert status == 2 and "2 trainings (check.py, train.py)" in said


@pytest.mark.parametrize("no_sandbox", [False, True])
def test_a_deadline_that_passes_before_the_program_starts_is_no_internal_error(tmp_path, no_sandbox):
    options = Options(program=("--", "sleep", "600"), folder=str(tmp_path))
    with Runner(Permissions(no_sandbox=no_sandbox)) as runner:
        assert all(runner.run(options, deadline=0).is_late for _ in range(3))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_or_file_is_left_when_gradblame_is_killed(tmp_path, number):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "gradblame", "record", "-o", "a.rec", "--", "sh", "-c", "echo $$; exec sleep 100"]
    how = {"stdout": subprocess.PIPE, "env": environment(TMPDIR=str(scratch)), "cwd": tmp_path}
    with subprocess.Popen(command, **how) as process:
        program = int(process.stdout.readline())
        assert all(each.stat().st_mode & 0o077 == 0 for each in scratch.iterdir()) and os.listdir(scratch)
        process.send_signal(number)
        # This ends only when the program has.
        assert process.stdout.read() == b""
    assert process.returncode == -number
    deadline = time.monotonic() + 60
    while (os.listdir(scratch) or os.path.exists(f"/proc/{program}")) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert os.listdir(tmp_path) == ["scratch"] and not os.listdir(scratch) and not os.path.exists(f"/proc/{program}")
