"""Two gloo ranks on loopback, under PyTorch's own launcher."""

import socket
import sys

from support import gradblame, python, write

from gradblame.report.files import read_report

TRAINING = """
import time, torch
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(8):
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
torch.distributed.barrier()
"""


def launch(folder, ending):
    write(folder / "train.py", TRAINING + ending)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = python(folder, *launcher.split(), *["-m", "gradblame", "run", "--json", "r.json", "train.py"], env=loopback)
    assert sorted(path.name for path in folder.glob("*.json")) == ["r.rank0.json", "r.rank1.json"], done.stderr
    return done, [read_report(folder / f"r.rank{rank}.json") for rank in (0, 1)]


def test_each_rank_writes_its_report_and_they_merge_into_one_finding(tmp_path):
    done, reports = launch(tmp_path, "torch.distributed.destroy_process_group()")
    assert done.returncode == 0
    assert [(report.run.ended, report.run.ranks) for report in reports] == [("finished", [0]), ("finished", [1])]
    shown = gradblame(tmp_path, "report", "r.rank0.json", "r.rank1.json").stdout
    assert shown.count("[stale-grad]:") == 1 and "ranks 0-1" in shown.splitlines()[1]


def test_a_rank_that_the_launcher_terminates_still_writes_its_report(tmp_path):
    crash = "loss = torch.ones(1, requires_grad=True).exp()\nloss.backward()\nloss.backward()"
    done, (waiting, crashed) = launch(tmp_path, f"if rank == 0: time.sleep(200)\n{crash}")
    assert done.returncode == 1
    assert (waiting.run.ended, waiting.run.steps) == ("interrupted", 8)
    assert crashed.run.ended == "exception" and "stale-graph" in [finding.kind for finding in crashed.findings]
