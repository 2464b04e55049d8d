"""A custom Function by itself: what is wrong, what is meant, and that running it again leaves no trace."""

import itertools
import random

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import gradblame
from gradblame.verify.functions import mismatches


def function_of(forward, backward):
    """`backward` gets the incoming gradient, and the forward's arguments."""

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *args):
            ctx.save_for_backward(*args)
            return forward(*args)

        @staticmethod
        def backward(ctx, grad):
            args = ctx.saved_tensors
            return backward(grad, *args), *[None] * (len(args) - 1)

    return Custom


def int8(x):
    scale = x.abs().max() / 127
    return (x / scale + 0.5) // 1 * scale


def single_only(x):
    assert x.dtype is torch.float32
    return x.sin()


W = torch.linspace(-1, 2, 36).view(6, 6).cos()
# The forward, the backward, and the purpose and flaw that are measured.
MISMATCHES = {
    "a factor": (torch.sin, lambda g, x: 2 * g * x.cos(), None, None),
    "a factor, in float32 only": (single_only, lambda g, x: 2 * g * x.cos(), None, None),
    "no chain rule": (torch.sin, lambda g, x: x.cos(), None, "constant"),
    "a surrogate with no chain rule": (torch.sign, lambda g, x: 1 - x.tanh() ** 2, None, "constant"),
    "no gradient": (torch.sin, lambda g, x: None, None, "missing"),
    "a mask of the wrong tensor": (torch.relu, lambda g, x: g * (g > 0), None, "nonlinear"),
    "a rounding that leaves no step": (lambda x: (x - x.round()).abs() @ W, lambda g, x: g, None, None),
    "a ready-made value, and no chain rule": (lambda x: x.new_ones(()), lambda g, x: g * g * x, None, "nonlinear"),
    "a clipped gradient": (torch.exp, lambda g, x: g.clamp(-0.1, 0.1) * x.exp(), "filter", None),
    "guided backpropagation": (torch.relu, lambda g, x: g * (x > 0) * (g > 0), "filter", None),
    "a reversal": (torch.clone, lambda g, x: -g, "identity", None),
    "a penalty that is added in backward": (torch.clone, lambda g, x: g + x.sign(), "identity", None),
    "a step": (torch.sign, lambda g, x: g, "flat", None),
    "a clamp": (lambda x: x.clamp(-0.5, 0.5), lambda g, x: g, "flat", None),
    "a quantised product": (lambda x: int8(x) @ W, lambda g, x: g @ W.T, "steps", None),
    "a binary product": (lambda x: (x.sign() * x.abs().mean()) @ W, lambda g, x: g @ W.T, "steps", None),
}


@pytest.mark.parametrize("name", MISMATCHES)
def test_a_mismatch_is_measured(name):
    forward, backward, purpose, flaw = MISMATCHES[name]
    x = torch.randn(5, 6, generator=torch.Generator().manual_seed(1), requires_grad=True)
    (found,) = mismatches(function_of(forward, backward).apply, [x])
    assert (found.purpose, found.flaw) == (purpose, flaw)


def test_an_argument_excuses_a_mismatch_only_if_the_backward_alone_uses_it():
    args = [torch.randn(5, 6, requires_grad=True), torch.randn(6, 6)]
    (feedback,) = mismatches(function_of(lambda x, _: x @ W, lambda g, _, b: g @ b).apply, args)
    (unused,) = mismatches(function_of(lambda x, _: x @ W, lambda g, *_: 2 * g @ W.T).apply, args)
    assert (feedback.purpose, unused.purpose) == ("feedback", None)


def test_a_weight_that_is_known_by_two_ways_is_one_variable():
    class Again(torch.autograd.Function):
        @staticmethod
        def forward(ctx, layer, *weights):
            ctx.layer, ctx.weights = layer, weights
            return layer(W.to(weights[0]))

        @staticmethod
        def backward(ctx, grad):
            with torch.enable_grad():
                return None, *torch.autograd.grad(ctx.layer(W.to(grad)), ctx.weights, grad)

    layer = torch.nn.Linear(6, 2)
    assert mismatches(Again.apply, [layer, *layer.parameters()]) == []


def train(effect, wrap=lambda apply, x: apply(x)):
    """Two steps through a wrong backward that calls `effect`. Returns the findings."""
    function = function_of(torch.sin, lambda g, x: (effect(), 2 * g * x.cos())[1])
    weight = torch.ones(3, requires_grad=True)
    with gradblame.watch(level="deep") as watch:
        for _ in range(2):
            weight.grad = None
            wrap(function.apply, 2 * weight).sum().backward()
    return [finding.kind for finding in watch.findings]


class Tally:
    of_class = 0

    def __init__(self):
        self.calls, self.log, self.table = 0, [], {}

    def note(self):
        global CALLS
        CALLS += 1
        Tally.of_class += 1
        self.calls += 1
        push = self.log.append
        push(self.calls)
        self.table[self.calls] = None


CALLS = 0


def test_what_a_function_changes_in_python_is_put_back():
    tally, before = Tally(), (CALLS, Tally.of_class)
    assert train(tally.note) == ["wrong-backward"]
    assert (tally.calls, tally.log, list(tally.table)) == (2, [1, 2], [1, 2])
    assert (CALLS - before[0], Tally.of_class - before[1]) == (2, 2)


def test_what_cannot_be_put_back_does_not_happen(capsys, tmp_path):
    total, counter, stream, path = torch.zeros(()), itertools.count(), random.Random(0), tmp_path / "log"

    def write():
        with path.open("a") as file:
            file.write("x")

    for effect in (lambda: print("x"), lambda: total.add_(1), lambda: next(counter), lambda: stream.random(), write):
        assert train(effect) == []
    twice = random.Random(0)
    twice.random(), twice.random()
    assert (capsys.readouterr().out, total.item(), next(counter), path.read_text()) == ("x\nx\n", 2, 2, "xx")
    assert stream.getstate() == twice.getstate()


def test_a_function_inside_a_checkpoint_is_checked_without_upsetting_it():
    assert train(lambda: None, lambda apply, x: checkpoint(apply, x, use_reentrant=False)) == ["wrong-backward"]


class Moments(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, options):
        return options["scale"][0] * x, x * x

    @staticmethod
    def backward(ctx, grad, _):
        return 2 * grad, None


class Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, value, slope):
        ctx.slope = slope
        return value.clone()

    @staticmethod
    def backward(ctx, _):
        return ctx.slope, None, None


def attach(x):
    return Attach.apply(x, x.detach().square().sum(), 2 * x.detach())


USES = {
    "an output whose gradient is dropped": (lambda x: sum(Moments.apply(x, {"scale": [2.0]})).sum(), "warning"),
    "the same, if no loss uses it": (lambda x: Moments.apply(x, {"scale": [2.0]})[0].sum(), "note"),
    "a weight inside an argument": (lambda x: Moments.apply(3 * x, {"scale": [x + 1]})[0].sum(), "warning"),
    "a ready-made gradient that ignores the incoming one": (lambda x: 0.1 * attach(x), "warning"),
    "the same, if that is always one": (lambda x: attach(x) + x.sum(), "note"),
}


@pytest.mark.parametrize("name", USES)
def test_the_severity_follows_what_the_pass_asks_of_the_function(name):
    loss_of, severity = USES[name]
    with gradblame.watch(level="deep") as watch:
        loss_of(torch.ones(3, requires_grad=True)).backward()
    assert [(finding.kind, finding.severity) for finding in watch.findings] == [("wrong-backward", severity)]


@pytest.mark.parametrize(("level", "words"), [("normal", "--level deep"), ("deep", "can't be run twice")])
def test_the_summary_names_a_function_that_was_not_checked(capsys, level, words):
    function = function_of(torch.sin, lambda g, x: print() or g * x.cos())
    with gradblame.watch(level=level):
        function.apply(torch.ones(3, requires_grad=True)).sum().backward()
    summary = " ".join(capsys.readouterr().err.split())
    assert words in summary and "Custom" in summary
