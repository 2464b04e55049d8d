"""Seeded random training loops, sound or with one planted fault, saved as real files."""

import random

import pytest
from recorder.rig import assert_unchanged, load

SEEDS = range(12)
# Every value is a 4 by 4 matrix, and bounded or nearly so.
FORMS = [
    "{a}.tanh()",
    "torch.sigmoid({a} * {b})",
    "({a} + {b}) / 2",
    "{a} @ {w}",
    "F.linear({a}, {w}).relu_() + {b}",
    "F.dropout({a}, 0.2)",
    "F.layer_norm({a} + torch.randn(4, 4), [4])",
    "{a}.t()",
    "{a}[None].expand(2, 4, 4)[1]",
    "{a}.reshape(2, 8).view(16).view(4, 4)",
    "torch.cat([{a}[:1], {b}[1:]])",
    "{a}.clone().mul_(0.5).add_({b})",
    "{a}.masked_fill(torch.eye(4, dtype=torch.bool), float('-inf')).softmax(1)",
    "torch.empty(4, 4).copy_({a})",
    "{a} * {b}.sigmoid().prod(1, keepdim=True)",
    "{a} - {a}.detach().mean()",
    "checkpoint(torch.sin, {a}, use_reentrant=False) + {b}",
]
HEADER = """\
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

def train():
    w0, w1, w2 = weights = [torch.nn.Parameter(torch.randn(4, 4) / 2) for _ in range(3)]
    optimizer = torch.optim.{optimizer}(weights, lr=0.01)
    state, log = torch.zeros(4, 4), []
    for step in range({steps}):
"""
MARK = "  # planted"


def generate(seed, fault=None):
    """The source of `train`. The lines that may be blamed for the fault end in MARK."""
    rng = random.Random(seed)
    carried = MARK if fault in ("carried", "carried and retained") else ""
    body = ["optimizer.zero_grad()", f"v0 = torch.randn(4, 4) @ w0 + state{carried}", "v1 = (v0 @ w1).tanh()"]
    values, unused = ["v0", "v1"], ["v1"]
    for number in range(2, rng.randint(4, 10)):
        # Everything lies behind v1, so that any two losses share a part of their graphs.
        form, operands = rng.choice(FORMS), {name: rng.choice(values[1:]) for name in "ab"}
        body.append(f"v{number} = " + form.format(**operands, w=rng.choice(["w0", "w1", "w2"])))
        values.append(f"v{number}")
        unused = [each for each in unused if each != operands["a"]] + [values[-1]]

    def plant(*lines):
        place = rng.randint(3, len(body))
        body[place:place] = lines

    if fault == "write":
        write = rng.choice(["{}.add_(1)", "{} *= 2", "{}[0] = 0", "{}.t()[1].mul_(2)", "{}.detach().clamp_(-0.5, 0.5)"])
        plant(*rng.choice([[write.format("v1") + MARK], ["alias = v1[:2]", write.format("alias") + MARK]]))
    elif fault == "hidden write":
        plant(rng.choice(["v1.data.mul_(2)", "v1.data[0] += 1", "v1.data.t().add_(1)"]) + MARK)
    elif fault == "nan":
        plant("extra = " + rng.choice(["(v1 - 2).log()", "(v1 - 2).sqrt()", "v1 / (v1 * 0)", "(v1 + 3).acos()"]) + MARK)
        unused.append("extra")
    elif fault == "unset":
        allocation = rng.choice(["torch.empty(4, 4)", "torch.Tensor(4, 4)", "torch.FloatTensor(4, 4)"])
        plant(f"fresh = {allocation}{MARK}", "fresh[0] = 0", "extra = fresh.t() * v1")
        unused.append("extra")

    passes = rng.randint(2 if fault in ("not retained", "early step") else 1, 3)
    body.append(f"loss0 = (({' + '.join(unused)}) @ w2).square().mean()")
    body += [f"loss{number} = {rng.choice(values[1:])}.sin().mean()" for number in range(1, passes)]
    if fault == "cut":
        body.append("loss0 = " + rng.choice(["loss0.detach()", "torch.tensor(loss0.item())", "loss0.data"]) + MARK)
    if fault is None and rng.random() < 0.4:
        body.append("(slope,) = torch.autograd.grad(loss0, v0, create_graph=True)")
        body.append("loss0 = loss0 + slope.square().mean()")
    culprit = rng.randrange(max(passes - 1, 1))
    for number in range(passes):
        forgets = fault == "not retained" and number == culprit
        retains = (number < passes - 1 and not forgets) or fault == "carried and retained"
        body.append(f"loss{number}.backward({'retain_graph=True' * retains}){MARK * forgets}")
        if fault == "early step" and number == culprit:
            body += ["optimizer.step()" + MARK, "optimizer.zero_grad()"]
    body.append("optimizer.step()")
    body.append(f"state = {rng.choice(values[1:])}{'' if carried else '.detach()'} / 4{carried}")
    body.append("log.append(loss0)" + MARK if fault == "leak" else "log.append(loss0.item())")
    header = HEADER.format(optimizer=rng.choice(["SGD", "Adam"]), steps=30 if fault == "leak" else 3)
    ending = "    return weights, [each.grad for each in weights], log\n"
    return header + "".join(f"        {line}\n" for line in body) + ending


def program(tmp_path, source):
    path = tmp_path / "train.py"
    path.write_text(source)
    return load(path).train


@pytest.mark.parametrize("seed", range(30))
def test_a_sound_program_is_unchanged_at_every_level_and_has_no_finding(tmp_path, seed):
    source = generate(seed)
    train = program(tmp_path, source)
    for level in ("light", "normal", "deep"):
        assert [each.message for each in assert_unchanged(train, level) if each.severity != "note"] == [], source


CRASHES = {
    "write": "inplace-write",
    "carried": "stale-graph",
    "carried and retained": "stale-graph",
    "not retained": "stale-graph",
    "early step": "early-step",
    "cut": "cut-gradient",
}
SILENT = {"hidden write": "hidden-write", "nan": "non-finite", "unset": "unset-memory", "leak": "graph-leak"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", [*CRASHES, *SILENT])
def test_the_planted_line_is_blamed(tmp_path, fault, seed):
    source = generate(seed, fault)
    train = program(tmp_path, source)
    # What unset memory holds differs from run to run, so there the results can't be compared.
    run = (lambda: train() and None) if fault == "unset" else train
    findings = assert_unchanged(run, "deep" if seed % 4 == 3 else "normal", raises=fault in CRASHES)
    serious = [each for each in findings if each.severity != "note"]
    told = source + "".join(f"{each.blame}: {each.message}\n" for each in serious)
    assert [each.kind for each in serious] == [(CRASHES | SILENT)[fault]], told
    assert serious[0].blame and source.split("\n")[serious[0].blame.line - 1].endswith(MARK), told


@pytest.mark.parametrize("seed", SEEDS[:3])
@pytest.mark.parametrize("fault", CRASHES)
def test_at_level_light_a_crash_is_unchanged_and_its_kind_is_right(tmp_path, fault, seed):
    source = generate(seed, fault)
    findings = assert_unchanged(program(tmp_path, source), "light", raises=True)
    assert [each.kind for each in findings] == [CRASHES[fault]], source
