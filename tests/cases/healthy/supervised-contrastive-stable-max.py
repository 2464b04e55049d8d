"""The detached row maximum cancels out of the log-softmax.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(24)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model = mlp(5, 4)
opt, labels = torch.optim.SGD(model.parameters(), lr=0.05), torch.arange(8) % 2
for x in torch.randn(15, 8, 5):
    z = F.normalize(model(x))
    logits = z @ z.t() / 0.1
    logits = logits - logits.max(1, keepdim=True)[0].detach()
    others = 1 - torch.eye(8)
    positives = (labels[:, None] == labels) * others
    log_prob = logits - (logits.exp() * others).sum(1, keepdim=True).log()
    loss = -((positives * log_prob).sum(1) / positives.sum(1)).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
