"""FLAG. Three backward passes accumulate into the weights on purpose while the perturbation is updated through
.data between them, each time after its backward and before a fresh forward.

notes = ["stale-grad"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

adjacency = ((torch.rand(30, 30) < 0.1).float() + torch.eye(30)).clamp(max=1)
adjacency = (adjacency / adjacency.sum(1, keepdim=True)).to_sparse()
x = torch.randn(30, 6)
y = (adjacency @ x)[:, :3].argmax(1)
first, second = nn.Linear(6, 16), nn.Linear(16, 3)
optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=1e-2)
M, STEP_SIZE = 3, 1e-2


def forward(perturb):
    return second(F.dropout(torch.sparse.mm(adjacency, first(x + perturb)).relu(), 0.1))


for epoch in range(25):
    optimizer.zero_grad()
    perturb = torch.FloatTensor(*x.shape).uniform_(-STEP_SIZE, STEP_SIZE)
    perturb.requires_grad_()
    loss = F.cross_entropy(forward(perturb), y)
    loss /= M
    for _ in range(M - 1):
        loss.backward()
        perturb_data = perturb.detach() + STEP_SIZE * torch.sign(perturb.grad.detach())
        perturb.data = perturb_data.data
        perturb.grad[:] = 0
        loss = F.cross_entropy(forward(perturb), y)
        loss /= M
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
