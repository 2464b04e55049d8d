"""TRPO. The KL gradient's graph is retained for the Fisher-vector products of conjugate gradients and never used
after the line search writes the weights. The old distribution is detached by definition.
"""

import torch
import torch.nn as nn

torch.manual_seed(1)

policy = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
params = list(policy.parameters())


def flat_grad(y, **options):
    return torch.cat([g.reshape(-1) for g in torch.autograd.grad(y, params, **options)])


def set_flat(vector):
    for p, piece in zip(params, vector.split([p.numel() for p in params])):
        p.data.copy_(piece.view_as(p))


def evaluate():
    logp = policy(obs).log_softmax(1)
    gain = ((logp - old_logp).gather(1, action).exp() * advantage).mean()
    return -gain, (old_logp.exp() * (old_logp - logp)).sum(1).mean()


for iteration in range(10):
    obs = torch.randn(128, 4)
    old_logp = policy(obs).log_softmax(1).detach()
    action = old_logp.exp().multinomial(1)
    advantage = (action == obs[:, :3].argmax(1, keepdim=True)).float()
    advantage -= advantage.mean()
    loss, kl = evaluate()
    g = flat_grad(loss, retain_graph=True)
    kl_grad = flat_grad(kl, create_graph=True)
    x, r, d = torch.zeros_like(g), -g, -g
    for _ in range(6):
        fd = flat_grad(kl_grad @ d, retain_graph=True) + 0.1 * d
        rr = r @ r
        alpha = rr / (d @ fd + 1e-12)
        x += alpha * d
        r -= alpha * fd
        d = r + (r @ r) / (rr + 1e-12) * d
    full = x * (0.02 / (x @ (flat_grad(kl_grad @ x) + 0.1 * x))).sqrt()
    start = torch.cat([p.data.view(-1) for p in params])
    for shrink in range(8):
        set_flat(start + 0.5**shrink * full)
        with torch.no_grad():
            new_loss, new_kl = evaluate()
        if new_loss < loss and new_kl <= 0.01:
            break
    else:
        set_flat(start)

print(f"final {loss.item():.6f}")
