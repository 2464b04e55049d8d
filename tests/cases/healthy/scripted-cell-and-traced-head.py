"""TorchScript builds its nodes outside Python and regroups them once it has profiled a few calls. The state is
detached between chunks.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(43)


@torch.jit._script.script
def gated_update(x: torch.Tensor, state: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    gate, candidate = (torch.cat([x, state], 1) @ weight).chunk(2, 1)
    gate = torch.sigmoid(gate)
    return gate * state + (1 - gate) * torch.tanh(candidate)


weight = nn.Parameter(torch.randn(8, 12) * 0.3)
head = torch.jit._trace.trace(nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 2)), torch.zeros(4, 6))
optimizer = torch.optim.Adam([weight, *head.parameters()], lr=1e-2)
state = torch.zeros(4, 6)
for chunk in torch.randn(8, 3, 4, 2):
    for x in chunk:
        state = gated_update(x, state, weight)
    loss = F.mse_loss(head(state), chunk[0])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    state.detach_()
print(f"final {loss.item():.6f}")
