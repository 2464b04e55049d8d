"""A recomputation must be the forward pass again, and a backward must be one that autograd can use."""

import textwrap

import pytest
from scripts import run_script

PRELUDE = """\
import functools, random
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)

class Again(torch.autograd.Function):
    @staticmethod
    def forward(ctx, run, x):
        ctx.run = run
        ctx.save_for_backward(x)
        return run(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            ctx.run(x).backward(grad)  # recomputed
        return None, x.grad

class Reversible(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, f, g, sign):
        a, b = x.chunk(2)
        a = a + f(b)
        y = torch.cat([a, b + g(a)])
        ctx.parts = y.clone(), f, g, sign
        return y

    @staticmethod
    def backward(ctx, grad):
        y, f, g, sign = ctx.parts
        (a, b), (da, db) = y.chunk(2), grad.chunk(2)
        with torch.enable_grad():
            a = a.detach().requires_grad_()
            ga = g(a)
            ga.backward(db)  # recomputed
            b, da = (b + sign * ga).detach().requires_grad_(), da + a.grad
            f(b).backward(da)  # recomputed
        return torch.cat([da, db + b.grad]), None, None, None

stem, plain, other, noisy = nn.Linear(6, 6), block(), block(), block(nn.Dropout(0.1))
normed = block(nn.BatchNorm1d(6), nn.Dropout(0.3))
net = nn.ModuleList([stem, plain, other, noisy, normed])
optimizer = torch.optim.SGD(net.parameters(), 0.05)

def train(forward, after=lambda: None):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        after()
        loss.backward()
        optimizer.step()
    print(loss.item())
"""
WAYS = {
    "reentrant": "functools.partial(checkpoint, use_reentrant=True)",
    "saved tensors": "functools.partial(checkpoint, use_reentrant=False)",
    "by hand": "Again.apply",
}
# Each with words of the message or the advice.
FAULTS = {
    "a late-bound layer": (
        """
        def forward(h):
            for layer in (plain, other):
                h = again(lambda t: layer(t), h)  # blamed
            return h
        train(forward)
        """,
        "in place of `net.1.0`",
    ),
    "a scale that is changed": (
        """
        scale = [1.0]
        def forward(h):
            scale[0] = 1.0
            return again(lambda t: plain(t * scale[0]), h)  # blamed
        train(forward, lambda: scale.__setitem__(0, 2.0))
        """,
        "pass it to the block as an argument",
    ),
    "a generator of its own": (
        """
        stream = torch.Generator().manual_seed(0)
        train(lambda h: again(lambda t: plain(t + torch.randn(t.shape, generator=stream)), h))  # blamed
        """,
        "draw the numbers outside",
    ),
    "Python's random numbers": (
        "random.seed(0)\ntrain(lambda h: again(lambda t: plain(t * random.random()), h))  # blamed",
        "draw the numbers outside",
    ),
}
FORGETFUL = "again = functools.partial({}, preserve_rng_state=False, use_reentrant={})\n"
OTHER_FAULTS = {
    "a lost state, reentrant": FORGETFUL.format("checkpoint", True) + "train(lambda h: again(noisy, h))  # blamed",
    "a lost state, dropout last": FORGETFUL.format("checkpoint", False) + "train(lambda h: again(noisy, h))  # blamed",
    "a lost state, in segments": FORGETFUL.format("checkpoint_sequential", False)
    + "train(lambda h: again(noisy + normed, 2, h))  # blamed",
    "eval before backward": """
        train(lambda h: checkpoint(normed.train()[:4], h, use_reentrant=True), normed.eval)  # blamed
    """,
    "an input that is written": """
        gate = torch.ones(6)
        train(lambda h: checkpoint(lambda t: t * gate, h, use_reentrant=False), lambda: gate.mul_(2))  # blamed
    """,
    "a wrong inverse": "train(lambda h: Reversible.apply(h, plain, other, 1))  # blamed",
}
BY_HAND = {
    "dropout": "train(lambda h: Again.apply(noisy, h))",
    "dropout, with no module": "train(lambda h: Again.apply(lambda t: F.dropout(t.sin()), h))",
    "dropout in a reversible block": "train(lambda h: Reversible.apply(h, noisy, other, -1))",
}
SOUND = {
    "BatchNorm and dropout": "for way in (True, False):\n    train(lambda h: checkpoint(normed, h, use_reentrant=way))",
    "InstanceNorm's statistics": """
        norm = nn.InstanceNorm1d(16, affine=True, track_running_stats=True)
        train(lambda h: checkpoint(norm, h[None], use_reentrant=False))
    """,
    "nested checkpoints": """
        for outer in (True, False):
            for inner in (True, False):
                inside = lambda t: checkpoint(noisy, plain(t), use_reentrant=inner)
                train(lambda h: checkpoint(inside, h, use_reentrant=outer))
    """,
    "one layer many times": "train(lambda h: functools.reduce(lambda t, _: Again.apply(plain, t), range(4), h))",
    "attention under autocast": """
        one, two = nn.TransformerEncoderLayer(6, 2, 8), nn.TransformerEncoderLayer(6, 2, 8)
        def forward(h):
            with torch.autocast("cpu"):
                return checkpoint(two, checkpoint(one, h, use_reentrant=True), use_reentrant=False).float()
        train(forward)
    """,
    "an LSTM": "lstm = nn.LSTM(6, 6)\ntrain(lambda h: checkpoint(lambda t: lstm(t)[0], h, use_reentrant=False))",
    "a reversible block": "train(lambda h: Reversible.apply(h, plain, other, -1))",
    "a derivative inside the block": """
        def force(t):
            return torch.autograd.grad(plain(t).sum(), t, create_graph=True)[0]
        train(lambda h: checkpoint(force, h, use_reentrant=False))
    """,
    "an adjoint that runs its model at other points": """
        class Solve(torch.autograd.Function):
            @staticmethod
            def forward(ctx, y):
                for _ in range(4):
                    y = y + 0.25 * plain(y)
                ctx.end = y.clone()
                return y

            @staticmethod
            def backward(ctx, adjoint):
                y = ctx.end
                for _ in range(4):
                    with torch.enable_grad():
                        y = y.detach().requires_grad_()
                        slope = plain(y)
                        slope.backward(0.25 * adjoint)
                    y, adjoint = y - 0.25 * slope, adjoint + y.grad
                return adjoint
        train(Solve.apply)
    """,
    "a surrogate that is differentiated in backward": """
        class Sample(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return (x > torch.randn_like(x)).float()

            @staticmethod
            def backward(ctx, grad):
                x = ctx.saved_tensors[0].detach().requires_grad_()
                with torch.enable_grad():
                    return torch.autograd.grad(x.sigmoid(), x, grad)
        train(Sample.apply)
    """,
    "a hard gate on a layer, with a soft one in backward": """
        class Gate(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return (plain(x) > 0).float()

            @staticmethod
            def backward(ctx, grad):
                x = ctx.saved_tensors[0].detach().requires_grad_()
                with torch.enable_grad():
                    plain(x).sigmoid().backward(grad)
                return x.grad
        train(Gate.apply)
    """,
    "PyTorch's own checkers": """
        x = torch.randn(3, dtype=torch.float64, requires_grad=True)
        print(torch.autograd.gradcheck(torch.sin, x, check_forward_ad=True))
        print(torch.autograd.gradgradcheck(lambda t: (t * t).exp(), x))
    """,
}
FUNCTION = """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, factor, x, y):  # missing
        return factor * x * y

    @staticmethod
    {}
train(lambda h: Scale.apply(2.0, h, stem.bias))
"""
REFUSED = {
    "def backward(ctx, grad):\n        return grad, grad  # blamed": "2 gradients, but the forward was given 3",
    "def backward(ctx, grad):\n        few = grad[:2]  # blamed\n        return None, few, None": "for `x`, which has",
    "def backward(ctx, grad):\n        return grad, grad, None  # blamed": "`factor`, which is not a tensor",
    "def backward(ctx, grad, more):  # blamed\n        return None, grad, None": "doesn't take the 1 gradient",
    "def other():\n        pass": "has no backward",
}


@pytest.fixture
def run(tmp_path):
    def run_source(source, level="normal"):
        script = tmp_path / "train.py"
        script.write_text(PRELUDE + textwrap.dedent(source))
        watched, plain = run_script(script, level), run_script(script, None)
        assert (watched.stdout, watched.random_state) == (plain.stdout, plain.random_state)
        assert bool(watched.error) == bool(plain.error)
        return watched

    return run_source


def the_finding(outcome, kind="wrong-backward", mark="# blamed"):
    (found,) = (alarm for alarm in outcome.alarms if alarm.kind == kind)
    assert found is outcome.alarms[0]
    assert next(event.code for event in found.events if event.blamed).endswith(mark)
    return " ".join([found.message, *found.help, *found.notes])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", FAULTS)
def test_each_way_of_recomputing_shows_each_fault(run, way, name):
    source, words = FAULTS[name]
    assert words in the_finding(run(f"again = {WAYS[way]}\n{textwrap.dedent(source)}"))


@pytest.mark.parametrize("name", OTHER_FAULTS)
def test_a_recomputation_that_differs_is_blamed_on_its_call(run, name):
    the_finding(run(OTHER_FAULTS[name]))


@pytest.mark.parametrize("level", ["normal", "deep"])
@pytest.mark.parametrize("name", BY_HAND)
def test_a_function_that_forgets_the_random_state_is_blamed_where_it_recomputes(run, name, level):
    assert "fork_rng" in the_finding(run(BY_HAND[name], level), mark="# recomputed")


@pytest.mark.parametrize("name", SOUND)
def test_a_look_alike_is_quiet(run, name):
    outcome = run(SOUND[name])
    assert (outcome.error, [alarm.message for alarm in outcome.alarms]) == (None, [])


@pytest.mark.parametrize("way", ["True", "False"])
def test_an_adapter_that_is_switched_off_in_backward_is_a_cut(run, way):
    source = f"""
        on = torch.zeros(1)
        def forward(h):
            global on
            on = torch.ones(1)
            out = checkpoint(lambda t: (plain(t) + on * other(t)).tanh(), h, use_reentrant={way})  # blamed
            on = torch.zeros(1)
            return out
        train(forward)
    """
    assert "`net.2.0` and `net.2.2`" in the_finding(run(source), "cut-gradient")


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ("t[: len(calls)].exp()", "shape [1, 6], the recomputation saved"),
        ("t.exp().exp() if len(calls) == 1 else t.exp()", "nothing more"),
    ],
)
def test_pytorchs_own_complaint_gets_the_checkpoints_line(run, block, words):
    source = f"""
        calls = []
        def run(t):
            calls.append(1)
            return {block}
        train(lambda h: checkpoint(run, h, use_reentrant=False))  # blamed
    """
    assert words in the_finding(run(source))


def test_a_checkpoint_that_returns_no_graph(run):
    outcome = run("train(lambda h: checkpoint(torch.Tensor.detach, h, use_reentrant=True))  # blamed")
    assert "call it directly" in the_finding(outcome, "cut-gradient")


@pytest.mark.parametrize("backward", REFUSED)
def test_a_backward_that_autograd_refuses(run, backward):
    mark = "# blamed" if "# blamed" in backward else "# missing"
    assert REFUSED[backward] in the_finding(run(FUNCTION.format(backward)), mark=mark)
