"""DDP and FSDP2: two gloo ranks on loopback under torchrun, and the details of DDP's errors on one rank."""

import shutil
import socket
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from integration.harness import advice, assert_blamed, assert_untouched, block, findings_of, line_at, weights
from support import python
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from gradblame.report.files import read_report
from gradblame.report.ranks import merge
from gradblame.session.merging import combine

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
# On a CPU, FSDP2 fails in torch 2.6 even unwatched. There DDP takes its place.
SHARDED = "fsdp" if hasattr(torch.cpu.Stream, "record_event") else "ddp"
WATCHED = ("-m", "gradblame", "run", "--json", "r.json")


@pytest.fixture
def torchrun(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parent / "programs" / "ranks.py", tmp_path)
    monkeypatch.chdir(tmp_path)

    def torchrun(*program):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
        return python(tmp_path, *launcher.split(), *program, env=LOOPBACK)

    return torchrun


def merged_report(merge=merge):
    return merge([read_report(Path(f"r.rank{rank}.json")) for rank in (0, 1)])


def test_correct_runs_are_untouched(torchrun):
    def digests(*launcher):
        done = torchrun(*launcher, "ranks.py", "ddp", "ddp-views", SHARDED)
        assert done.returncode == 0, done.stderr
        return [Path(f"digest{rank}.txt").read_text() for rank in (0, 1)]

    assert digests() == digests(*WATCHED)
    report = merged_report(combine)
    assert (report.findings, report.run.passes, report.run.internal_errors) == ([], 3 * 108, 0)


def test_a_fault_on_both_ranks_is_one_finding(torchrun):
    # One job for all, as starting it takes longer than the training.
    sharded = [f"{SHARDED}:{fault}" for fault in ("carried", "write", "nan")]
    done = torchrun(*WATCHED, "ranks.py", *sharded, "ddp:twice", "ddp:cut")
    assert "Expected to have finished reduction" in done.stderr
    serious = [each for each in merged_report().findings if each.severity != "note"]
    found = {line_at(each.blame).rpartition("# fault: ")[2]: each for each in serious}
    assert {fault: (each.kind, each.ranks) for fault, each in found.items()} == {
        "carried": ("stale-graph", [0, 1]),
        "write": ("inplace-write", [0, 1]),
        "nan": ("non-finite", [0, 1]),
        "twice": ("stale-graph", [0, 1]),
        "cut": ("cut-gradient", [0, 1]),
    }
    assert len(serious) == len(found)
    assert found["cut"].names[:2] == ["model.module.enter.weight", "model.module.enter.bias"]
    passes = [line_at(each).rpartition("# ")[2] for each in found["twice"].events if each.role == "passed"]
    assert passes == ["the first pass", "fault: twice"]


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv(*next(iter(LOOPBACK.items())))
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


class Net(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.enter, self.body, self.extra = nn.Linear(8, 8), block(), nn.Linear(8, 8)

    def forward(self, x):
        x = self.enter(x)
        if self.fault == "cut":
            x = x.detach()  # fault: cut
        if self.fault == "inside and outside":
            x = self.body(x)
            x = checkpoint(self.body, x, use_reentrant=True)  # fault: inside and outside
        elif self.fault == "outside and inside":
            x = checkpoint(self.body, x, use_reentrant=True)  # fault: outside and inside
            x = self.body(x)
        else:
            x = self.body(x)
        return x if self.fault == "unused" else self.extra(x)


def train(fault=None, after=0, second_model=False, **options):
    other = DistributedDataParallel(block()) if second_model else nn.Identity()
    net = Net(None)
    model = DistributedDataParallel(net, **options)
    optimizer = torch.optim.SGD([*model.parameters(), *other.parameters()], lr=0.01)
    for step in range(after + 6):
        net.fault = fault if step >= after else None
        output = other(model(torch.randn(4, 8)))
        output.square().mean().backward()  # the pass
        optimizer.step()
        optimizer.zero_grad()
    return weights(model)


@pytest.mark.parametrize("option", ["find_unused_parameters", "static_graph"])
def test_ddps_other_modes_are_untouched(one_rank, option):
    assert_untouched(lambda: train(**{option: True}))


@pytest.mark.parametrize("second_model", [False, True])
def test_an_unfinished_reduction_names_the_parameters_and_the_cut(one_rank, second_model):
    findings = findings_of(lambda: train("cut", second_model=second_model), "finished reduction")
    finding = assert_blamed(findings, "cut-gradient", "cut")
    assert [name.partition("enter.")[2] for name in finding.names[:2]] == ["weight", "bias"]


@pytest.mark.parametrize(("level", "after"), [("normal", 0), ("normal", 60), ("light", 0)])
def test_an_unfinished_reduction_with_no_cut_names_the_parameters(one_rank, level, after):
    [finding] = findings_of(lambda: train("unused", after), "finished reduction", level=level)
    assert [name.partition("extra.")[2] for name in finding.names] == ["weight", "bias"]
    assert "find_unused_parameters=True" in advice(finding)
    assert line_at(finding.events[-2]).endswith("# the pass")
    if level == "normal" and not after:
        assert finding.kind == "cut-gradient" and "self.extra =" in line_at(finding.blame)
    else:
        assert finding.blame is None and finding.rerun


def test_the_rerun_that_is_offered_finds_a_late_cut(one_rank):
    [finding] = findings_of(lambda: train("cut", 60), "finished reduction")
    findings = findings_of(lambda: train("cut", 60), "finished reduction", focus=int(finding.rerun[1]))
    assert_blamed(findings, "cut-gradient", "cut")


@pytest.mark.parametrize("after", [0, 60])
@pytest.mark.parametrize("fault", ["inside and outside", "outside and inside"])
def test_ready_twice_names_the_checkpoints_pass_and_the_outer_one(one_rank, fault, after):
    finding = assert_blamed(findings_of(lambda: train(fault, after), "ready only once"), "stale-graph", fault)
    passes = {line_at(each).rpartition("# ")[2] for each in finding.events if each.role == "passed"}
    assert passes == {"the pass", f"fault: {fault}"}
    assert ".body." in finding.names[0] and "use_reentrant=False" in advice(finding)


def test_ready_twice_names_two_passes_of_the_users_own(one_rank):
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.trunk, self.left, self.right = nn.Linear(8, 8), nn.Linear(8, 1), nn.Linear(8, 1)

        def forward(self, x):
            features = self.trunk(x)
            return self.left(features), self.right(features)

    def train():
        model = DistributedDataParallel(Heads())
        left, right = model(torch.randn(4, 8))
        left.sum().backward(retain_graph=True)  # first
        right.sum().backward()  # fault: second

    finding = assert_blamed(findings_of(train, "ready only once"), "stale-graph", "second")
    passes = [line_at(each).rpartition("# ")[2] for each in finding.events if each.role == "passed"]
    assert passes == ["first", "fault: second"] and ".trunk." in finding.names[0]
