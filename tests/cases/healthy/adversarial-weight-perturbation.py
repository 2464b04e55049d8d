"""TRADES with adversarial weight perturbation. The attack differentiates the input only, a proxy copy ascends the
loss, and the perturbation is added before the forward pass and removed after the step.
"""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)

model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))
proxy = copy.deepcopy(model)
optimizer, proxy_optim = torch.optim.SGD(model.parameters(), lr=0.2), torch.optim.SGD(proxy.parameters(), lr=0.01)


def divergence(net, x_adv, x):
    return F.kl_div(net(x_adv).log_softmax(1), net(x).softmax(1), reduction="batchmean")


@torch.no_grad()
def add_into_weights(diff, coeff):
    for name, param in model.named_parameters():
        if name in diff:
            param.add_(coeff * diff[name])


for step in range(25):
    x = torch.randn(24, 6)
    y = x[:, :3].argmax(1)
    x_adv = x + 0.01 * torch.randn_like(x)
    for _ in range(3):
        x_adv.requires_grad_()
        (grad,) = torch.autograd.grad(divergence(model, x_adv, x), [x_adv])
        x_adv = torch.min(torch.max(x_adv.detach() + 0.04 * grad.sign(), x - 0.1), x + 0.1)
    proxy.load_state_dict(model.state_dict())
    proxy_optim.zero_grad()
    (-(F.cross_entropy(proxy(x), y) + 6 * divergence(proxy, x_adv, x))).backward()
    proxy_optim.step()
    diff = {}
    for (name, old), new in zip(model.state_dict().items(), proxy.state_dict().values()):
        if old.dim() > 1:
            diff[name] = old.norm() / ((new - old).norm() + 1e-20) * (new - old)
    add_into_weights(diff, 0.005)
    loss = F.cross_entropy(model(x), y) + 6 * divergence(model, x_adv, x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    add_into_weights(diff, -0.005)

print(f"final {loss.item():.6f}")
