"""The tolerance follows the number formats that a run computed in, and never what its values look like."""

import random
from dataclasses import replace

import pytest
from compare.figures import check_figures
from recordings import compare_texts, record_text

from gradblame.compare.comparison import compare
from gradblame.compare.display import format_comparison

NORMALISED = """
import torch
from torch import nn

torch.manual_seed({seed})
W = {width}
blocks = [(nn.Conv2d(W if index else 1, W, {kernel}, padding="same"), nn.BatchNorm2d(W), nn.{activation}())
          for index in range({depth})]
net = nn.Sequential(*sum(blocks, ()), nn.Conv2d(W, 2, 1))
optimizer = torch.optim.{optimizer}
for step in range(3):
    photo = torch.randn(2, 1, 8, 8){order}
    loss = nn.functional.cross_entropy(net(photo), (photo[:, 0] > 0).long())
    optimizer.zero_grad()
    (loss * {factor}).backward()
    net[{layer}].weight.grad *= {layer_factor}
    optimizer.step()
"""
SOUND = {"order": "", "factor": 1, "layer_factor": 1}


@pytest.mark.parametrize("seed", range(8))
def test_half_a_percent_is_found_in_float32_beside_biases_that_get_only_rounding(seed, tmp_path):
    draw = random.Random(seed)
    model = {"seed": seed, "width": draw.choice([64, 128, 192]), "kernel": draw.choice([1, 1, 3])}
    model |= {"activation": draw.choice(["SiLU", "ReLU", "Tanh"]), "depth": draw.randint(1, 3)}
    model["optimizer"] = draw.choice(["SGD(net.parameters(), 0.01, 0.9)", "AdamW(net.parameters())"])
    model["layer"] = 3 * draw.randrange(model["depth"])

    def recorded(name, **changes):
        return record_text(tmp_path / f"{name}.py", NORMALISED.format(**model | SOUND | changes))

    # Samples in another order give the same gradients with other rounding.
    old, order = recorded("old"), ".flip(0)"
    result = compare(old, recorded("new", order=order))
    assert result.outcome == "same", format_comparison(result)
    assert {step.precision for step in result.steps} == {"float32"}
    check_figures(result)

    fault = draw.choice(["factor", "layer_factor"])
    result = compare(old, recorded("planted", order=draw.choice(["", order]), **{fault: draw.choice([1.005, 0.995])}))
    assert result.outcome == "different" and result.finding.step == 1, format_comparison(result)
    assert "0.5%" in result.finding.message + " ".join(result.finding.notes)
    check_figures(result)


DEEP = """
import torch
from torch import nn

torch.manual_seed({seed})
blocks = [(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.SiLU()) for _ in range(12)]
net = nn.Sequential(*sum(blocks, ()), nn.Linear(16, 1))
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step, x in enumerate(torch.randn(3, 8, 16)):
    optimizer.zero_grad()
    (net(x{order}).square().mean() * ({factor} if step == 1 else 1)).backward()
    optimizer.step()
"""


@pytest.mark.parametrize("seed", [2, 4])
def test_rounding_that_a_deep_model_magnifies_is_not_called_a_difference(seed, tmp_path):
    old, new, planted = (
        record_text(tmp_path / "train.py", DEEP.format(seed=seed, order=order, factor=factor))
        for order, factor in (("", 1), (".flip(0)", 1), (".flip(0)", 1.1))
    )
    result = compare(old, new)
    assert result.outcome != "different", format_comparison(result)
    check_figures(result)
    assert compare(old, planted).finding.step == 2


PROGRAM = """
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 16))
frozen = nn.Linear(16, 16).requires_grad_(False)
optimizer = torch.optim.SGD(net.parameters(), 0.1)

def in_bfloat16(model, x):
    with torch.autocast("cpu"):
        return model(x).float()

for x in torch.randn(3, 8, 16):
    {before}
    loss = {output}.square().mean()
    {after}
    optimizer.zero_grad()
    (loss * {factor}).backward()
    optimizer.step()
"""
PLAIN = {"before": "", "output": "net(x)", "after": "", "factor": 1}
COMPILE = "torch.compile(in_bfloat16, backend='aot_eager')"
TRAINS_IN_FLOAT32 = {
    "whole-numbers": {"output": "(net(x) - net(x).detach() + 1)", "before": "x = (40 * x).round()"},
    "stored-in-half": {"output": "(net(x) - x.half())"},
    "logged-in-half": {"after": "print(loss.bfloat16().item())"},
    "evaluated": {"before": "with torch.no_grad(): in_bfloat16(net, x)"},
    "frozen-teacher": {"output": "(net(x) - in_bfloat16(frozen, x))"},
    "frozen-backbone": {"output": "net(in_bfloat16(frozen, x))"},
    "compiled-evaluation": {"before": f"with torch.no_grad(), torch.autocast('cpu'): {COMPILE}(net, x)"},
}
TRAINS_IN_BFLOAT16 = {
    "autocast": {"output": "in_bfloat16(net, x)"},
    "teacher": {"output": "(net(x) - in_bfloat16(frozen, x) + frozen(x))"},
    "thread": {"output": "ThreadPoolExecutor().submit(in_bfloat16, net, x).result()"},
    "compiled": {"output": f"{COMPILE}(net, x)"},
}


def cases(table):
    return [
        pytest.param(PLAIN | case, id=name, marks=[pytest.mark.slow] * ("compiled" in name))
        for name, case in table.items()
    ]


@pytest.mark.parametrize("case", cases(TRAINS_IN_FLOAT32))
def test_16_bits_that_cannot_set_the_runs_apart_hide_no_fault(case, tmp_path):
    result = compare_texts(tmp_path, PROGRAM.format(**case), PROGRAM.format(**case | {"factor": 1.005}))
    assert result.outcome == "different", format_comparison(result)
    assert result.steps[0].precision == "float32"


@pytest.mark.parametrize("case", cases(TRAINS_IN_BFLOAT16))
def test_16_bit_arithmetic_is_seen_wherever_it_runs(case, tmp_path):
    result = compare_texts(tmp_path, PROGRAM.format(**PLAIN), PROGRAM.format(**case))
    assert result.outcome == "same", format_comparison(result)
    assert [step.precision for step in result.steps] == ["bfloat16"] * 3


COMPRESSED = """
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
try:
    net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16))
    net.register_comm_hook(None, default_hooks.{hook})
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for x in torch.randn(2, 8, 16):
        optimizer.zero_grad()
        net(x).square().mean().backward()
        dist.all_reduce(x.mean().half())
        optimizer.step()
finally:
    dist.destroy_process_group()
"""


def test_gradients_that_are_sent_in_16_bits_have_that_precision(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    result = compare_texts(
        tmp_path, *(COMPRESSED.format(hook=each) for each in ("allreduce_hook", "fp16_compress_hook"))
    )
    assert result.outcome == "same", format_comparison(result)
    assert result.notes == ["the old run computes in float32, and the new one in float16"]


@pytest.mark.parametrize(("version", "outcome"), [("2.13.0+cpu", "different"), ("2.13.0+cu130", "unknown")])
def test_a_precision_that_the_first_release_guessed_hides_no_fault(version, outcome, tmp_path):
    def as_first_released(name, **changes):
        recording = record_text(tmp_path / f"{name}.py", PROGRAM.format(**PLAIN | changes))
        (process,) = recording.processes
        steps = [replace(step, precision="bfloat16", gradient_precision=None) for step in process.steps]
        return replace(recording, processes=[replace(process, steps=steps, torch=version)])

    old = as_first_released("old")
    assert compare(old, old).outcome == "same"
    result = compare(old, as_first_released("new", factor=1.005))
    assert result.outcome == outcome and ("record it again" in result.reason) == (outcome == "unknown")
    assert compare(old, as_first_released("new", factor=2)).outcome == "different"
    assert compare(old, as_first_released("new", output="in_bfloat16(net, x)")).outcome == "same"
