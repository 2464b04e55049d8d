"""Each optimizer clears its own gradients before its own pass.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable

torch.manual_seed(8)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


ops = nn.ModuleList([nn.Linear(4, 4), mlp(4, 4), nn.Identity()])
alpha = Variable(1e-3 * torch.randn(3), requires_grad=True)
opt, arch_opt = torch.optim.SGD(ops.parameters(), lr=0.05, momentum=0.9), torch.optim.Adam([alpha], lr=0.01)


def objective(x):
    return F.mse_loss(sum(w * op(x) for w, op in zip(alpha.softmax(0), ops)), x.sin())


for train, valid in torch.randn(15, 2, 8, 4):
    arch_opt.zero_grad()
    objective(valid).backward()
    arch_opt.step()
    loss = objective(train)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
