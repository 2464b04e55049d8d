"""The reference policy is the same model with its adapter off, run without gradients; logged rewards are detached.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(39)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


base, adapter = mlp(4, 5).requires_grad_(False), nn.Linear(4, 5)
opt, rewards = torch.optim.AdamW(adapter.parameters(), lr=0.01), []


def margin(x, tuned):
    logp = (base(x) + (adapter(x) if tuned else 0)).log_softmax(1)
    return logp[:, 0] - logp[:, 1]


for step, x in enumerate(torch.randn(22, 8, 4), 1):
    with torch.inference_mode():
        reference = margin(x, False)
    gain = margin(x, True) - reference
    loss = -F.logsigmoid(0.1 * gain).mean()
    rewards.append(gain.detach())
    (loss / 4).backward()
    if step % 4 == 0 or step == 22:
        opt.step()
        opt.zero_grad(set_to_none=False)

print(f"final {loss.item():.6f}")
