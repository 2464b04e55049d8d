"""Crashes in which several threads make nodes. test_devices.py runs these under the stand-in."""

import pytest
import torch
from recorder.rig import watched
from torch import nn
from torch.utils.checkpoint import checkpoint


def blamed_code(train):
    torch.manual_seed(0)
    with pytest.raises(RuntimeError), watched() as session:
        train()
    finding = session.result.findings[0]
    return finding.kind, next(event.code.strip() for event in finding.events if event.blamed), finding


@pytest.mark.parametrize("start", [3, 70])
def test_an_update_before_the_pass_of_a_gradient_penalty(start):
    def train():
        critic = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)).cuda()
        optimizer = torch.optim.Adam(critic.parameters())
        for step in range(1, 90):
            x = torch.randn(16, 4, device="cuda", requires_grad=True)
            (slope,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
            optimizer.zero_grad()
            critic(x).mean().backward()
            if step >= start:
                optimizer.step()  # early
            (slope.norm(dim=1) - 1).square().mean().backward()
            optimizer.step()

    assert blamed_code(train)[:2] == ("early-step", "optimizer.step()  # early")


def test_state_that_a_nested_pass_reaches():
    def train():
        enter, recall = nn.Linear(4, 4).cuda(), nn.Linear(4, 4).cuda()
        optimizer = torch.optim.SGD([*enter.parameters(), *recall.parameters()], 0.1)
        state = torch.zeros(6, 4, device="cuda")

        def cell(x):
            return x * recall(state)

        for _ in range(3):
            features = enter(torch.randn(6, 4, device="cuda")).tanh()
            optimizer.zero_grad()
            checkpoint(cell, features, use_reentrant=True).mean().backward()
            optimizer.step()
            state = features

    kind, code, finding = blamed_code(train)
    assert (kind, code) == ("stale-graph", "return x * recall(state)")
    assert "detach `state`" in finding.help[0] and finding.events[-1].role == "failed"


@pytest.mark.parametrize("start", [2, 70])
def test_state_that_goes_through_data_parallel(start):
    def train():
        cell = nn.DataParallel(nn.RNNCell(4, 8).cuda())
        optimizer, state = torch.optim.SGD(cell.parameters(), 0.01), torch.zeros(8, 8, device="cuda")
        for step in range(1, 90):
            new = cell(torch.randn(8, 4, device="cuda"), state)
            optimizer.zero_grad()
            new.square().mean().backward()
            optimizer.step()
            state = new if step >= start else new.detach()

    kind, code, finding = blamed_code(train)
    assert (kind, finding.names[0], code.startswith("new = cell(")) == ("stale-graph", "state", True)
    assert [event.step for event in finding.events] == [start, start, start + 1, start + 1]
