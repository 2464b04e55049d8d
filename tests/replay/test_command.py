"""`gradblame check` as a user runs it."""

import json
import sys
import textwrap

import pytest
from small_loop import loop
from support import gradblame

pytestmark = pytest.mark.slow


def check(folder, source, *flags, program=("train.py",)):
    (folder / "train.py").write_text(textwrap.dedent(source))
    done = gradblame(folder, "check", "--json", "out.json", *flags, *program, env={"GLOO_SOCKET_IFNAME": "lo"})
    done.said = " ".join(done.stdout.split())
    return done, json.loads((folder / "out.json").read_text())


def test_an_endless_correct_program_is_exact_and_leaves_no_trace(tmp_path):
    source = loop("h = compiled(h)\ntorch.save(net.state_dict(), 'net.pt')", "compiled = torch.compile(body)")
    done, report = check(tmp_path, source.replace("range(3)", "range(10**9)"))
    assert done.returncode == 0 and "the gradients of steps 1-3 are exact" in done.said
    assert (report["stops"], report["run"]["steps"]) == ([], 3)
    assert {"file", "line", "text", "value", "gradient"} <= report["terms"][0].keys()
    assert not (tmp_path / "net.pt").exists()


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_scripted_function_is_replayed_as_python_and_a_traced_one_is_not_checked(tmp_path, is_traced):
    how = "_trace.trace(mix, torch.ones(1))" if is_traced else "_script.script(mix)"
    setup = f"def mix(x):\n    return x.detach() * x.tanh()\nmix = torch.jit.{how}"
    done, report = check(tmp_path, loop("h = mix(body(h))", setup))
    assert ("Not checked" in done.said, len(report["stops"])) == (is_traced, not is_traced), done.said


def test_a_stop_fails_strict_until_a_baseline_accepts_it(tmp_path):
    source = loop("h = {'<b>': h}['<b>'].detach() + body(h)")
    done, report = check(tmp_path, source, "--strict", "--html", "page.html")
    assert done.returncode == 1 and "1 stop-gradient to review" in done.said and "exact" not in done.said
    assert report["stops"][0]["modules"] == ["stem", "body", "head"][: len(report["stops"][0]["modules"])]
    page = (tmp_path / "page.html").read_text()
    assert "Stop-gradients that change the update" in page and "Terms of the loss" in page and "'<b>'" not in page
    assert "1 stop-gradient to review" in gradblame(tmp_path, "report", "out.json").stdout

    (tmp_path / "out.json").rename(tmp_path / "known.json")
    done, report = check(tmp_path, "# The lines move.\n" + source, "--strict", "--baseline", "known.json")
    assert done.returncode == 0 and "apart from 1 accepted stop-gradient" in done.said
    assert report["stops"][0]["is_accepted"]


def test_focus_checks_a_late_step_alone(tmp_path):
    source = loop("h = body(h) + (h.detach() if step == 8 else h)").replace("range(3)", "range(20)")
    done, report = check(tmp_path, source, "--focus", "9")
    assert done.returncode == 0 and report["replayed"]["steps"] == [9] and len(report["stops"]) == 1


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("import torch", 2, "the program made no backward pass"),
        ("import torch\nraise ValueError('no data')", 2, "the program failed (ValueError: no data)"),
        (loop("h = body(h)\nh.sum().backward()"), 1, "error[stale-graph]"),
    ],
    ids=["no training", "a failure", "a fault"],
)
def test_what_cannot_be_checked_is_never_a_success(tmp_path, source, status, said):
    done, _ = check(tmp_path, source)
    assert done.returncode == status and said in done.said and "exact" not in done.said


RANKS = """
    import torch
    import torch.distributed as dist
    import torch.nn.functional as F

    dist.init_process_group("gloo")
    net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 3))
    optimizer = torch.optim.Adam(net.parameters())
    torch.manual_seed(dist.get_rank())
    while True:
        optimizer.zero_grad()
        with net.no_sync():
            net(torch.randn(4, 4)).square().mean().backward()
        z = net(torch.randn(4, 4))
        others = [torch.zeros_like(z) for _ in range(2)]
        dist.all_gather(others, z)
        others[dist.get_rank()] = z
        loss = F.cross_entropy(z @ torch.cat(others).T, torch.arange(4))
        loss.backward()
        dist.all_reduce(loss.detach())
        optimizer.step()
"""


def test_two_ranks_are_replayed_and_a_gather_is_a_stop(tmp_path):
    launcher = ["--", sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "train.py"]
    done, report = check(tmp_path, RANKS, program=launcher)
    assert done.returncode == 0, done.stdout
    assert [(row["text"], row["is_estimate"]) for row in report["stops"]] == [("dist.all_gather(others, z)", True)]
    assert (report["run"]["ranks"], report["replayed"]["trusted_steps"]) == ([0, 1], [1, 2, 3])
