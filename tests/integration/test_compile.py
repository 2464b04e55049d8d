"""torch.compile: the same graphs, compiled as often, and the same numbers."""

import os
import sys

import pytest
import torch
import torch._dynamo
from integration.harness import assert_blamed, assert_same_bits, block, findings_of, seeded, weights
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint

import gradblame
from gradblame.source.ownership import PACKAGE_FOLDER

# Past the first traced steps.
STEPS = 54


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    yield
    torch._dynamo.reset()


def compiled_by(train, backend):
    """The results, and all that Dynamo did on the way."""
    torch._dynamo.reset()
    counters.clear()
    counter = CompileCounterWithBackend(backend)
    results = seeded(lambda: train(counter))
    seen = [each() for each in torch._dynamo.convert_frame.input_codes.seen if each()]
    assert seen and [each.co_name for each in seen if each.co_filename.startswith(PACKAGE_FOLDER)] == []
    return results, [len(each.graph.nodes) for each in counter.graphs], sum(counters["graph_break"].values())


def assert_compiles_alike(train, backend="aot_eager", **options):
    plain, plain_graphs, plain_breaks = compiled_by(train, backend)
    with gradblame.watch(**options) as watch:
        watched, watched_graphs, watched_breaks = compiled_by(train, backend)
    assert [each.message for each in watch.findings] == []
    assert plain_graphs and watched_graphs == plain_graphs and watched_breaks <= plain_breaks
    assert_same_bits(plain, watched)


def loop(model, forward, steps=STEPS):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(steps):
        forward(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return weights(model)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


class Busy(nn.Module):
    """Uses each thing that a watch patches."""

    def __init__(self):
        super().__init__()
        self.body, self.attention = block(), nn.MultiheadAttention(8, 2)

    def forward(self, x):
        x = checkpoint(self.body, x, use_reentrant=False) + torch.FloatTensor([1.0])
        return Doubled.apply(self.attention(x, x, x)[0])


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = block(), block()

    def forward(self, x):
        x = self.first(x)
        torch._dynamo.graph_break()
        return self.second(x) * torch.autograd.Variable(torch.Tensor(1).fill_(2))


@pytest.mark.parametrize("level", ["light", "normal", "deep"])
def test_a_full_graph(level):
    def train(backend):
        model = Busy()
        return loop(model, torch.compile(model, backend=backend, fullgraph=True))

    assert_compiles_alike(train, level=level)


def test_a_model_with_graph_breaks():
    def train(backend):
        model = Broken()
        model.compile(backend=backend)
        return loop(model, model)

    assert_compiles_alike(train)


def test_inductor(monkeypatch):
    # conda-forge's torch 2.6 looks for its headers there, and fails in an environment that was not activated.
    monkeypatch.setenv("CONDA_PREFIX", os.environ.get("CONDA_PREFIX", sys.prefix))

    def train(backend):
        model = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
        return loop(model, torch.compile(model, backend=backend, fullgraph=True))

    assert_compiles_alike(train, "inductor")


@pytest.mark.parametrize("level", ["light", "normal"])
def test_backward_and_the_update_inside_a_compiled_step(level):
    def train(backend):
        model = block()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

        @torch.compile(backend=backend)
        def step(x):
            model(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

        for _ in range(STEPS):
            step(torch.randn(4, 8))
        return weights(model)

    assert_compiles_alike(train, level=level)


def test_compiled_autograd():
    def train(backend):
        model = block()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend=backend, fullgraph=True)):
            return loop(model, model)

    assert_compiles_alike(train)


def test_a_compiled_update_alone():
    def train(backend):
        model = nn.Linear(8, 8)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        update = torch.compile(lambda: optimizer.step(), backend=backend)
        for _ in range(STEPS):
            model(torch.randn(4, 8)).square().mean().backward()
            update()
            optimizer.zero_grad()
        return weights(model)

    assert_compiles_alike(train)


def test_a_compiled_transformer_layer_in_evaluation():
    def train(backend):
        model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        compiled = torch.compile(model.eval(), backend=backend, fullgraph=True)
        with torch.no_grad():
            before = compiled(torch.randn(2, 4, 8))
        trained = loop(model, model.train())
        model.eval()
        with torch.no_grad():
            return [before, compiled(torch.randn(2, 4, 8)), *trained]

    assert_compiles_alike(train)


@pytest.mark.parametrize("warm", [True, False])
def test_a_function_that_was_compiled_before_the_watch_and_is_used_after_it(warm):
    model, counter = Busy(), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    loop(model, compiled, steps=int(warm))
    with gradblame.watch() as watch:
        loop(model, compiled)
    loop(model, compiled, steps=1)
    assert counter.frame_count == 1 and watch.findings == []


class Own(nn.Module):
    """Dynamo rewrites a `forward` of the user's, and its lines with it."""

    def __init__(self):
        super().__init__()
        self.body = block()

    def forward(self, x):
        hidden = self.body(x)
        return hidden.tanh()


def faulty_training(fault, model):
    forward = torch.compile(model, backend="aot_eager", fullgraph=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    state = torch.zeros(4, 8, requires_grad=True)
    for _ in range(5):
        x = torch.randn(4, 8)
        if fault == "carried":
            state = forward(state)  # fault: carried
            loss = state.sum()
        else:
            output = forward(x)  # fault: the call
            if fault == "write":
                x.mul_(2)  # fault: write
            loss = output.sum()
        if fault == "early":
            model.body[3].weight.grad = torch.ones(8, 8)
            optimizer.step()  # fault: early
        loss.backward()  # fault: never cleared
        optimizer.step()
        if fault != "never cleared":
            optimizer.zero_grad()


@pytest.mark.parametrize(
    ("fault", "kind", "raises"),
    [
        ("carried", "stale-graph", "second time"),
        ("write", "inplace-write", "inplace operation"),
        ("early", "early-step", "inplace operation"),
        ("never cleared", "stale-grad", None),
    ],
)
def test_a_fault_around_a_compiled_model(fault, kind, raises):
    assert_blamed(findings_of(lambda: faulty_training(fault, Own()), raises), kind, fault)


def test_a_nan_born_inside_is_blamed_on_the_call():
    class Logarithm(nn.Linear):
        def forward(self, x):
            return super().forward(x).log()

    assert_blamed(findings_of(lambda: faulty_training(None, Logarithm(8, 8))), "non-finite", "the call")


@pytest.mark.filterwarnings("ignore:Error detected in")
def test_a_write_inside_is_blamed_on_the_call():
    class Writing(nn.Linear):
        def forward(self, x):
            return super().forward(x).exp().add_(1)

    findings = findings_of(lambda: faulty_training(None, Writing(8, 8)), "inplace operation")
    assert_blamed(findings, "inplace-write", "the call")


@pytest.mark.parametrize(
    ("fault", "kind", "raises"), [("carried", "stale-graph", "second time"), ("never cleared", "stale-grad", None)]
)
def test_a_fault_inside_a_compiled_step(fault, kind, raises):
    model = Own()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    @torch.compile(backend="aot_eager")
    def step(state):
        state = model(state)
        state.sum().backward()
        optimizer.step()
        if fault != "never cleared":
            optimizer.zero_grad()
        return state

    def train():
        state = torch.zeros(4, 8)
        for _ in range(3):
            state = step(state if fault == "carried" else state.detach())  # fault: inside

    finding = assert_blamed(findings_of(train, raises), kind, "inside")
    assert finding.step == 2 and {each.line for each in finding.events} == {finding.blame.line}
