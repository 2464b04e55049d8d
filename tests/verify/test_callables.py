"""A loss that spans several networks: its parameters are found, checked, and left as they were."""

import functools
import random
import sys
import threading
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gradblame


def mlp(outputs):
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, outputs))


def state_of(*modules):
    tensors = [tensor for module in modules for tensor in module.state_dict().values()]
    grads = [param.grad for module in modules for param in module.parameters()]
    return [each if each is None else (each.dtype, each.tolist()) for each in tensors + grads]


def rows(result):
    return {line.split()[0]: line for line in str(result).splitlines() if line.startswith("  ")}


GENERATOR, CRITIC = mlp(4), mlp(1)


def score(images):
    return CRITIC(images)


def generator_loss(noise, cut=lambda fake: fake):
    return F.softplus(-score(cut(GENERATOR(noise)))).mean()


def test_a_gans_loss_through_globals_and_a_helper():
    noise = torch.randn(8, 4)
    generator_loss(noise).backward()
    before = state_of(GENERATOR, CRITIC)
    result = gradblame.check_gradients(generator_loss, noise)
    assert result.ok and "all 6 modules" in str(result) and "no gradient" not in str(result), result

    result = gradblame.check_gradients(functools.partial(generator_loss, cut=lambda fake: fake.detach()), noise)
    (finding,) = result.findings
    assert (finding.kind, finding.blame.line) == ("cut-gradient", sys._getframe().f_lineno - 2)
    assert "GENERATOR" in finding.message and "CRITIC" not in finding.message
    assert state_of(GENERATOR, CRITIC) == before


class Agent:
    def __init__(self):
        self.actor, self.critics = mlp(4), [mlp(1), mlp(1)]
        self.log_alpha = torch.zeros((), requires_grad=True)
        self.optimizer = torch.optim.Adam(self.actor.parameters())
        self.environment, self.stream, self.updates = types.SimpleNamespace(lock=threading.Lock()), random.Random(0), 0

    def bonus(self, action):
        return CRITIC(action)

    def loss(self, states, draw="rsample"):
        self.updates += 1
        self.optimizer.zero_grad()
        policy = torch.distributions.Normal(self.actor(states), 1 + self.stream.random())
        action = getattr(policy, draw)()
        value = torch.minimum(*(critic(action) for critic in self.critics)) + self.bonus(action)
        return (self.log_alpha.exp() * policy.log_prob(action).sum(1, keepdim=True) - value).mean()


def test_an_actor_critics_method():
    torch.manual_seed(0)
    agent, states = Agent(), torch.randn(8, 4)
    agent.loss(states).backward()

    def everything():
        return (
            state_of(agent.actor, *agent.critics, CRITIC),
            agent.log_alpha.grad.item(),
            agent.updates,
            agent.stream.getstate(),
        )

    before = everything()
    result = gradblame.check_gradients(agent.loss, states)
    assert result.ok and not result.findings, result
    assert {"agent.log_alpha", "agent.actor", "agent.critics[0]", "CRITIC"} <= set(rows(result)), result
    (finding,) = gradblame.check_gradients(agent.loss, states, {"draw": "sample"}).findings
    assert finding.kind == "cut-gradient" and "agent.actor" in finding.message
    assert everything() == before


def test_a_plain_function_of_its_inputs():
    assert gradblame.check_gradients(torch.sin, torch.randn(3, requires_grad=True)).ok
    with pytest.raises(ValueError, match="nothing to check"):
        gradblame.check_gradients(torch.sin, torch.randn(3))


def test_a_parameter_that_cannot_be_found_is_not_passed_over():
    settings, layer = types.ModuleType("settings"), nn.Linear(4, 4)
    settings.head = nn.Linear(4, 1)
    result = gradblame.check_gradients(lambda x: settings.head(layer(x)), torch.randn(3, 4))
    assert not result.ok and "UNDECIDED" in rows(result)["(other"]
    assert settings.head.weight.grad is None


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.down, self.up = nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 1), nn.Linear(1, 4)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def test_frozen_modules_share_one_row():
    net, x = nn.Sequential(*(Adapted() for _ in range(30)), nn.Linear(4, 1)), torch.randn(3, 4)
    net[-1].forward = lambda h: h
    for table in (str(gradblame.check_gradients(net, x)), str(gradblame.show(net(x).sum(), net))):
        *trained, unused, frozen = table.splitlines()[2:]
        assert frozen.split()[:3] == ["30", "other", "modules"] and frozen.endswith("frozen")
        assert unused.split()[0] == "net.30" and trained and "frozen" not in "".join(trained)


def test_networks_that_are_arguments():
    result = gradblame.check_gradients(
        lambda f, x, g: g(f(x)), (nn.Linear(4, 4), torch.randn(3, 4)), {"g": nn.Linear(4, 1)}
    )
    assert result.ok and {"args[0]", "g"} <= set(rows(result))
