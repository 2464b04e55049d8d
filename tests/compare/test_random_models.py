"""Rewrites that change only the rounding are never called different, and a planted 1% always is."""

import random

import pytest
from recordings import record_text

from gradblame.compare.comparison import compare
from gradblame.compare.display import format_comparison

SEEDS = range(18)
BLOCKS = [
    "nn.Sequential(nn.Linear(W, W), nn.Tanh())",
    "nn.Sequential(nn.Linear(W, 2 * W), nn.ReLU(), nn.Linear(2 * W, W))",
    "nn.Sequential(nn.LayerNorm(W), nn.Linear(W, W), nn.GELU())",
    "nn.Sequential(nn.Linear(W, 2 * W), nn.GLU(), nn.RMSNorm(W))",
    "nn.Sequential(nn.Conv1d(5, 5, 3, padding=1), nn.GroupNorm(5, 5), nn.SiLU())",
    "nn.TransformerEncoderLayer(W, 2, 2 * W, dropout=0.0, batch_first=True, norm_first=True)",
    "Recurrent(W, W, batch_first=True)",
]
OPTIMIZERS = [
    "SGD(weights, lr=0.05)",
    "SGD(weights, lr=0.02, momentum=0.9, weight_decay=0.01)",
    "Adam(weights, lr=0.003)",
    "AdamW(weights, lr=0.01)",
    "RMSprop(weights, lr=0.001)",
    "Adagrad(weights, lr=0.02)",
]
PROGRAM = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Recurrent(nn.GRU):
    def forward(self, x):
        return super().forward(x)[0]

class Planted(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: 1.01 * gradient)

torch.manual_seed({seed})
W = {width}
{name} = nn.ModuleList([nn.Linear(4, W), {blocks}, nn.Linear(W, 3)])
weights = list({name}.parameters())[::{direction}]
optimizer = torch.optim.{optimizer}
for step, (xs, ys) in enumerate(zip(torch.randn(4, 12, 5, 4), torch.randn(4, 12, 5, 3))):
    optimizer.zero_grad()
    for x, y in zip(xs{order}.chunk({parts}), ys{order}.chunk({parts})):
        with torch.autocast("cpu", enabled={autocast}):
            h = {name}[0](x)
            for index, block in enumerate({name}[1:-1]):
                out = {call}
                if index == {layer}:
                    out = {planted}
                h = h + out
            loss = ({name}[-1](h).float() - y).square().mean()
        (loss / {parts}).backward()
    nn.utils.clip_grad_norm_(weights, {clip})
    optimizer.param_groups[0]["lr"] *= {rate} if step == 1 else 1
    optimizer.step()
"""
PLAIN = {"name": "net", "direction": 1, "order": "", "parts": 1, "autocast": False, "call": "block(h)"}
SOUND = {"layer": 0, "planted": "out", "rate": 1}


def programs(seed):
    """A model, and a rewrite of it that computes the same."""
    draw = random.Random(seed)
    blocks = draw.choices(BLOCKS, k=draw.randint(1, 3))
    model = {"seed": seed, "width": draw.choice([4, 8, 24]), "blocks": ", ".join(blocks)}
    model |= {"optimizer": draw.choice(OPTIMIZERS), "clip": draw.choice([0.1, 100])} | SOUND
    calls = ["block(h)", *(f"checkpoint(block, h, use_reentrant={each})" for each in (False, True))]
    rewrite = {"name": "layers", "direction": draw.choice([1, -1]), "order": draw.choice(["", ".flip(0)"])}
    rewrite |= {"parts": draw.choice([1, 2, 3, 4]), "call": draw.choice(calls), "autocast": False}
    return model | PLAIN, model | rewrite, draw.randrange(len(blocks))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_rewrite_is_the_same_and_a_planted_percent_is_not(seed, tmp_path):
    def recorded(name, values):
        return record_text(tmp_path / f"{name}.py", PROGRAM.format(**values))

    plain, rewritten, layer = programs(seed)
    old = recorded("old", plain)
    result = compare(old, recorded("new", rewritten | {"autocast": seed % 4 == 3}))
    assert result.outcome == "same", format_comparison(result)

    stage, fault = [
        ("forward", {"layer": layer, "planted": "1.01 * out"}),
        ("gradients", {"layer": layer, "planted": "Planted.apply(out)"}),
        ("update", {"rate": 1.01}),
    ][seed % 3]
    result = compare(old, recorded("planted", rewritten | fault))
    assert result.outcome == "different", format_comparison(result)
    assert (result.finding.stage, result.finding.step) == (stage, 1 + (stage == "update")), format_comparison(result)
    blamed = next(event.code for event in result.finding.events if event.blamed)
    assert fault.get("planted", "optimizer.step()") in blamed, format_comparison(result)
