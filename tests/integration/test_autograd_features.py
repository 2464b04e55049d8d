"""torch.func, activation checkpoints and threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from integration.harness import advice, assert_blamed, assert_untouched, block, findings_of, weights
from torch import func, nn
from torch.utils.checkpoint import checkpoint

LEVELS = ["light", "normal", "deep"]


def per_sample_gradients():
    model = block()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def loss(parameters, x):
        return func.functional_call(model, parameters, x).square().mean()

    for _ in range(8):
        parameters = {name: each.detach() for name, each in model.named_parameters()}
        gradients = func.vmap(func.grad(loss), (None, 0), randomness="different")(parameters, torch.randn(4, 8))
        for name, each in model.named_parameters():
            each.grad = gradients[name].clamp(-1, 1).mean(0)
        optimizer.step()
    return weights(model)


def meta_learning(fault=None):
    model = block()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def loss(parameters, x):
        output = func.functional_call(model, parameters, x)
        if fault == "write":
            output = output.exp()
            output += 1  # fault: write
        return output.square().mean()

    fast = dict(model.named_parameters())
    for _ in range(8):
        if fault != "carried":
            fast = dict(model.named_parameters())
        gradients = func.grad(loss)(fast, torch.randn(4, 8))  # fault: carried
        fast = {name: fast[name] - 0.1 * gradients[name] for name in fast}
        loss(fast, torch.randn(4, 8)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return weights(model)


def derivatives_in_the_loss(fault=None):
    model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(8):
        x = torch.randn(4, 2)
        slopes, curves = func.vmap(func.jacrev(model))(x), func.vmap(func.hessian(model))(x)
        value, tangent = func.jvp(model, (x,), (torch.ones_like(x),))
        _, pull_back = func.vjp(model, x)
        pulled = pull_back(value)[0] + pull_back(tangent)[0]
        if fault == "nan":
            pulled = func.vmap(torch.sqrt)(pulled)  # fault: nan
        sum(each.square().mean() for each in (slopes, curves, pulled)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return weights(model)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("train", [per_sample_gradients, meta_learning, derivatives_in_the_loss])
def test_torch_func_is_untouched(train, level):
    assert_untouched(train, level=level)


def test_a_write_inside_a_transform():
    assert_blamed(findings_of(lambda: meta_learning("write"), "inplace operation"), "inplace-write", "write")


def test_a_graph_carried_through_a_transform():
    findings = findings_of(lambda: meta_learning("carried"), "second time|inplace operation")
    assert_blamed(findings, "stale-graph", "carried")


def test_a_nan_born_inside_a_transform():
    assert_blamed(findings_of(lambda: derivatives_in_the_loss("nan")), "non-finite", "nan")


class Checkpointed(nn.Module):
    def __init__(self, reentrant, fault):
        super().__init__()
        self.reentrant, self.fault = reentrant, fault
        # BatchNorm counts its calls, so one recomputation too many shows.
        self.enter, self.norm, self.body = nn.Linear(8, 8), nn.BatchNorm1d(8), block()

    def inner(self, x):
        x = self.body(self.norm(x)).sigmoid()
        if self.fault == "write":
            x *= 2  # fault: write
        if self.fault == "nan":
            x = (x - 1).log()  # fault: nan
        # Harmless: nothing has saved the sum when it is written.
        return (x + 1).relu_().square()

    def forward(self, x):
        if self.fault != "no input graph":
            x = self.enter(x)
        return checkpoint(self.inner, x, use_reentrant=self.reentrant)  # fault: no input graph


def checkpointed(reentrant, fault=None, steps=8, model=None):
    model = model or Checkpointed(reentrant, fault)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    state = torch.zeros(4, 8)
    for _ in range(steps):
        state = model(torch.randn(4, 8) + state)  # fault: carried
        state.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if fault != "carried":
            state = state.detach()
    return weights(model)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpoints_are_untouched(reentrant, level):
    assert_untouched(lambda: checkpointed(reentrant, steps=54), level=level)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize(
    ("fault", "kind", "raises"), [("carried", "stale-graph", "second time"), ("nan", "non-finite", None)]
)
def test_a_fault_in_or_around_a_checkpoint(reentrant, fault, kind, raises):
    assert_blamed(findings_of(lambda: checkpointed(reentrant, fault), raises), kind, fault)


def test_a_write_inside_a_reentrant_checkpoint():
    assert_blamed(findings_of(lambda: checkpointed(True, "write"), "inplace operation"), "inplace-write", "write")


def test_a_write_inside_a_non_reentrant_checkpoint_which_pytorch_does_not_check():
    finding = assert_blamed(findings_of(lambda: checkpointed(False, "write")), "hidden-write", "write")
    assert finding.names[0] == "x" and "out of place" in advice(finding)


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_reentrant_checkpoint_whose_inputs_have_no_graph():
    findings = findings_of(lambda: checkpointed(True, "no input graph"), "does not require grad")
    assert "use_reentrant=False" in advice(assert_blamed(findings, "cut-gradient", "no input graph"))


@pytest.mark.parametrize("reentrant", [True, False])
def test_explaining_a_failure_recomputes_nothing(reentrant):
    plain, watched = Checkpointed(reentrant, "carried"), Checkpointed(reentrant, "carried")
    with pytest.raises(RuntimeError, match="second time"):
        checkpointed(reentrant, "carried", model=plain)
    findings_of(lambda: checkpointed(reentrant, "carried", model=watched), "second time")
    assert watched.norm.num_batches_tracked == plain.norm.num_batches_tracked


def own_loop(model, batches, fault=None, barrier=None):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    state = torch.zeros(4, 8)
    for batch in batches:
        state = model(batch + state).tanh()  # fault: carried
        loss = state.square().mean()
        if fault == "write":
            state.mul_(2)  # fault: write
        if fault == "early":
            model.weight.grad = torch.ones(8, 8)
            optimizer.step()  # fault: early
        if barrier:
            # From inside backward, so that the passes do overlap.
            loss.register_hook(lambda gradient: (barrier.wait(60), gradient)[1])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if fault != "carried":
            state = state.detach()


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


@pytest.mark.parametrize("level", LEVELS)
def test_threads_that_train_a_model_each_are_untouched(level):
    def train():
        models, batches, barrier = [nn.Linear(8, 8) for _ in range(3)], torch.randn(54, 4, 8), threading.Barrier(3)
        with ThreadPoolExecutor(2) as pool:
            others = [pool.submit(own_loop, model, batches, None, barrier) for model in models[1:]]
            own_loop(models[0], batches, None, barrier)
            for each in others:
                each.result()
        return weights(*models)

    assert_untouched(train, level=level)
    assert torch._C._len_torch_function_stack() == 0


def shared_model(fault=None):
    trunk, heads = nn.Linear(8, 8), nn.ModuleList([nn.Linear(8, 1), nn.Linear(8, 1)])
    optimizer = torch.optim.Adam([*trunk.parameters(), *heads.parameters()], lr=0.01)

    def task(head, x, features):
        if features is None:
            features = trunk(x).tanh()
        head(features).square().mean().backward()  # fault: shared

    # With one worker the second pass always comes after the first; with two, a sum of two has no order.
    with ThreadPoolExecutor(1 if fault else 2) as pool:
        for x in torch.randn(8, 4, 8):
            features = trunk(x).tanh() if fault else None
            list(pool.map(task, heads, [x, x], [features, features]))
            optimizer.step()
            optimizer.zero_grad()
    return weights(trunk, heads)


@pytest.mark.parametrize("level", LEVELS)
def test_backward_from_threads_into_one_model_is_untouched(level):
    assert_untouched(shared_model, level=level)


def test_threads_that_share_a_forward_pass():
    assert_blamed(findings_of(lambda: shared_model("shared"), "second time"), "stale-graph", "shared")


@pytest.mark.parametrize(
    ("fault", "kind", "raises"),
    [
        ("carried", "stale-graph", "second time"),
        ("write", "inplace-write", "inplace operation"),
        ("early", "early-step", "inplace operation"),
    ],
)
def test_a_fault_in_another_thread_than_the_watchs(fault, kind, raises):
    model = nn.Linear(8, 8)
    batches = torch.randn(4, 4, 8, requires_grad=True)
    assert_blamed(findings_of(lambda: in_a_thread(own_loop, model, batches, fault), raises), kind, fault)
