"""Custom Functions, hooks and recomputations."""

import pytest
from small_loop import checked, loop

FUNCTION = """
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return {}

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return {}
"""


@pytest.mark.parametrize(
    ("forward", "backward", "outcome"),
    [
        ("x.detach().sin()", "g * x.cos()", "agrees"),
        ("x.sin()", "g * x.cos() * 1.03", "differs"),
        ("(x > 0).to(x.dtype)", "g * x.sigmoid()", "intended"),
    ],
)
def test_a_function_is_judged_and_replayed_as_it_is(tmp_path, forward, backward, outcome):
    report = checked(tmp_path, loop("h = Custom.apply(body(h))", FUNCTION.format(forward, backward)))
    assert [(row.name, row.outcome) for row in report.replayed.backwards] == [("Custom", outcome)]
    assert [each.kind for each in report.faults] == ["wrong-backward"] * (outcome == "differs")
    assert report.stops == []


def test_a_stop_is_measured_through_a_function_that_uses_a_modules_weights(tmp_path):
    setup = """
        class Recomputed(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, module):
                ctx.x, ctx.module = x.detach().requires_grad_(), module
                return module(x.detach())

            @staticmethod
            def backward(ctx, g):
                with torch.enable_grad():
                    ctx.module(ctx.x).backward(g)
                return ctx.x.grad, None
    """
    report = checked(tmp_path, loop("h = Recomputed.apply(h + h.detach(), body)", setup))
    assert [row.text for row in report.stops] == ["h.detach()"]
    assert [(row.name, row.outcome) for row in report.replayed.backwards] == [("Recomputed", "agrees")]


@pytest.mark.parametrize(
    ("forward", "setup"),
    [("h = body(h)\nh.register_hook(lambda g: -g)", ""), ("h = body(h)", "body.weight.register_hook(torch.tril)")],
)
def test_a_hook_that_changes_the_gradient_is_listed(tmp_path, forward, setup):
    source = loop(forward, setup)
    (row,) = checked(tmp_path, source).replayed.backwards
    assert (row.name, row.outcome) == ("hook", "intended")
    assert "register_hook" in source.split("\n")[row.line - 1]


def test_pytorchs_own_straight_through_is_listed(tmp_path):
    (row,) = checked(tmp_path, loop("h = F.gumbel_softmax(body(h), hard=True)")).replayed.backwards
    assert (row.name, row.outcome) == ("gumbel_softmax", "intended")


def test_a_checkpoint_that_agrees_is_listed(tmp_path):
    (row,) = checked(tmp_path, loop("h = checkpoint(body, h, use_reentrant=False)")).replayed.backwards
    assert (row.name, row.outcome) == ("activation checkpoints", "agrees")
