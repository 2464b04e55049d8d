"""Two probing gradients on a retained graph give a detached weight; the critic's gradients are cleared before its
own pass.

notes = ["cut-gradient"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(26)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


decoder, critic = mlp(4, 4), mlp(4, 1)
opt, critic_opt = torch.optim.Adam(decoder.parameters()), torch.optim.Adam(critic.parameters())
for step, x in enumerate(torch.randn(16, 8, 4)):
    out, factor = decoder(x), float(step >= 6)
    rec, adv = F.l1_loss(out, x), -critic(out).mean()
    a, b = (torch.autograd.grad(term, decoder[-1].weight, retain_graph=True)[0] for term in (rec, adv))
    loss = rec + factor * (a.norm() / (b.norm() + 1e-4)).clamp(0, 1e4).detach() * adv
    opt.zero_grad()
    loss.backward()
    opt.step()
    hinge = factor * (F.relu(1 - critic(x)).mean() + F.relu(1 + critic(out.detach())).mean())
    critic_opt.zero_grad()
    hinge.backward()
    critic_opt.step()

print(f"final {loss.item():.6f}")
