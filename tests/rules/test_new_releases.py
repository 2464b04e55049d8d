"""What recent releases of PyTorch added: each is placed, and its correct use is quiet."""

import inspect

import pytest
import torch
from scripts import run_script
from support import write


def verdicts(folder, source):
    """The kind of each error or warning, and whether it blames the line that is marked."""
    script = write(folder / "train.py", source)
    lines = script.read_text().split("\n")
    return [
        (finding.kind, finding.blame is not None and lines[finding.blame.line - 1].endswith("# blamed"))
        for finding in run_script(script).alarms
    ]


@pytest.mark.skipif(
    "disallow_implicit_grad_accumulation" not in inspect.signature(torch.autograd.backward).parameters,
    reason="from torch 2.16",
)
@pytest.mark.parametrize("shared", ["weight", "weight.exp()"])
def test_a_refused_sum_of_gradients_is_blamed_on_the_use_that_sends_the_second(tmp_path, shared):
    source = f"""
        import torch
        weight, other = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        shared = {shared}
        first = shared.sin()  # blamed
        second = shared.sin()
        third = other.sin()
        (first + second + third).sum().backward(disallow_implicit_grad_accumulation=True)
    """
    assert verdicts(tmp_path, source) == [("stale-grad", True)]


def test_a_weight_that_starts_at_the_bound_of_a_clamp_is_reported_only_where_it_is_stuck(tmp_path):
    source = """
        import torch
        gain = torch.nn.Parameter(torch.zeros(1))
        optimizer = torch.optim.SGD([gain], 0.1)
        for _ in range(8):
            optimizer.zero_grad()
            (gain.clamp(min=0) - 3).square().sum().backward()  # blamed
            optimizer.step()
    """
    zero = torch.zeros((), requires_grad=True)
    is_stuck = not torch.autograd.grad(zero.clamp(min=0), zero)[0]
    assert verdicts(tmp_path, source) == [("cut-gradient", True)] * is_stuck


@pytest.mark.parametrize(("how", "kind"), [("foreach", "early-step"), ("fused", "hidden-write"), ("", "early-step")])
@pytest.mark.parametrize("is_early", [False, True])
def test_a_functional_optimizer_is_an_update_by_hand(tmp_path, how, kind, is_early):
    source = f"""
        import torch
        from torch import nn
        from torch.optim.sgd import sgd
        sgd = torch.optim.functional.sgd if hasattr(torch.optim, "functional") else sgd
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
        weights = list(model.parameters())
        settings = dict(weight_decay=0, momentum=0, lr=0.1, dampening=0, nesterov=False, maximize=False)
        settings |= dict(foreach={how == "foreach"}, fused={how == "fused"})

        @torch.no_grad()
        def update():
            sgd(weights, [each.grad for each in weights], [None] * 4, **settings)  # blamed
            model.zero_grad()

        for batch in torch.randn(4, 8, 4):
            first, second = model(batch).square().mean(), model(-batch).abs().mean()
            first.backward()
            if {is_early}:
                update()
            second.backward()
            update()
    """
    assert verdicts(tmp_path, source) == [(kind, True)] * is_early
