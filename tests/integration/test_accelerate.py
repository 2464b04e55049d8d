"""Accelerate. Every run accumulates two batches, in bfloat16, through a checkpoint."""

import pytest
import torch
from integration.harness import advice, assert_blamed, assert_untouched, block, findings_of, weights
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

accelerate = pytest.importorskip("accelerate")


class Net(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.enter, self.body = nn.Linear(8, 8), block()

    def forward(self, x):
        features = self.enter(x)
        if self.fault == "cut":
            features = features.detach()  # fault: cut
        return checkpoint(self.body, features, use_reentrant=False)


@pytest.fixture(autouse=True)
def fresh_state():
    accelerate.state.AcceleratorState._reset_state(True)
    yield
    accelerate.state.AcceleratorState._reset_state(True)


def train(fault=None):
    accelerator = accelerate.Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=2)
    model = Net(fault)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    loader = DataLoader(torch.randn(96, 8), batch_size=4, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    state = torch.zeros(4, 8)
    for batch in loader:
        with accelerator.accumulate(model):
            if fault == "cleared":
                optimizer.zero_grad()  # fault: cleared
            state = model(batch + state)  # fault: carried
            loss = state.square().mean()
            if fault == "two passes":
                accelerator.backward(state.abs().mean())  # fault: two passes
            accelerator.backward(loss)  # fault: never cleared
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            if fault not in ("never cleared", "cleared"):
                optimizer.zero_grad()
        if fault != "carried":
            state = state.detach()
    return weights(model)


@pytest.mark.parametrize("level", ["light", "normal", "deep"])
def test_a_correct_run_is_untouched(level):
    assert_untouched(train, level=level)


@pytest.mark.parametrize(
    ("fault", "kind", "raises", "term"),
    [
        ("carried", "stale-graph", "second time", "detach `state`"),
        ("two passes", "stale-graph", "second time", "`accelerator.backward`"),
        ("cut", "cut-gradient", None, "the tensor itself"),
        ("never cleared", "stale-grad", None, "`optimizer.zero_grad()`"),
        ("cleared", "stale-grad", None, "`accelerator.accumulate`"),
    ],
)
def test_the_blame_falls_on_the_users_loop_or_model(fault, kind, raises, term):
    assert term in advice(assert_blamed(findings_of(lambda: train(fault), raises), kind, fault))
