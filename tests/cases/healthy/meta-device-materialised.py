"""Storage from to_empty and skip_init is fully written before use.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(22)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


with torch.device("meta"):
    body = mlp(4, 6)
body.to_empty(device="cpu")
body.load_state_dict(mlp(4, 6).state_dict())
head = nn.utils.skip_init(nn.Linear, 6, 2)
nn.init.orthogonal_(head.weight)
head.bias.detach().numpy()[:] = 0.1
opt = torch.optim.Adam([*body.parameters(), *head.parameters()])
for x in torch.randn(10, 8, 4):
    scores = torch.baddbmm(torch.empty(1, 8, 8), body(x)[None], body(x).t()[None], beta=0)
    loss = F.mse_loss(head(scores[0].softmax(1) @ body(x)), x[:, :2])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
