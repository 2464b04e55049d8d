"""Tracing rests in a process that only evaluates, and is back in time if training follows."""

import torch
from recorder.rig import function_modes, leaving_no_trace, watched
from torch import nn


def evaluate(policy):
    with torch.no_grad():
        for _ in range(1500):
            policy(torch.randn(4))


def test_tracing_rests_during_inference():
    with leaving_no_trace(), watched():
        policy = nn.Linear(4, 1)
        assert function_modes()
        evaluate(policy)
        assert not function_modes()


def test_tracing_goes_on_while_an_agent_with_an_optimizer_collects_data():
    with watched():
        policy = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(policy.parameters(), 0.1)
        evaluate(policy)
        assert function_modes()
        assert optimizer.param_groups


def test_a_cut_in_the_training_that_follows_gets_its_line():
    with watched() as session:
        body, head = nn.Linear(4, 4), nn.Linear(4, 1)
        evaluate(body)
        optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], 0.1)
        for _ in range(6):
            optimizer.zero_grad()
            features = torch.tensor(body(torch.randn(2, 4)).tolist())
            head(features).square().mean().backward()
            optimizer.step()
    (finding,) = session.result.findings
    assert finding.kind == "cut-gradient"
    assert any(event.blamed and ".tolist()" in event.code for event in finding.events)
