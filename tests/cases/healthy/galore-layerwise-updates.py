"""GaLore's per-layer updates. Each parameter is stepped and cleared from a hook inside backward, once its gradient
is complete and every node that saved it has run. The projector comes from an SVD of the gradient.
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)


class GaLoreAdam(torch.optim.Optimizer):
    def __init__(self, param, lr=1e-2):
        super().__init__([param], {"lr": lr})

    @torch.no_grad()
    def step(self):
        group = self.param_groups[0]
        (p,) = group["params"]
        state, grad = self.state[p], p.grad
        t = state["step"] = state.get("step", 0) + 1
        if p.dim() == 2:
            if t % 20 == 1:
                state["basis"] = torch.linalg.svd(grad, full_matrices=False).U[:, :3]
            grad = state["basis"].T @ grad
        m = state.setdefault("m", torch.zeros_like(grad)).lerp_(grad, 0.1)
        v = state.setdefault("v", torch.zeros_like(grad)).lerp_(grad * grad, 0.001)
        update = m / (v.sqrt() + 1e-6) * math.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        p.sub_(state["basis"] @ update if p.dim() == 2 else update, alpha=group["lr"])


model = nn.Sequential(nn.Embedding(10, 8), nn.LayerNorm(8), nn.Linear(8, 16), nn.SiLU(), nn.Linear(16, 10))
optimizer_dict = {p: GaLoreAdam(p) for p in model.parameters()}


def optimizer_hook(p):
    optimizer_dict[p].step()
    optimizer_dict[p].zero_grad()


for p in model.parameters():
    p.register_post_accumulate_grad_hook(optimizer_hook)

for step in range(60):
    tokens = torch.randint(0, 10, (32,))
    loss = F.cross_entropy(model(tokens), (tokens + 3) % 10)
    loss.backward()

print(f"final {loss.item():.6f}")
