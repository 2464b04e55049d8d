"""GradCache. Chunks are encoded without a graph, the contrastive loss is differentiated with respect to detached
leaves, and those gradients are replayed through a second forward with the same RNG state. The result is the exact
full-batch gradient.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(1)

towers = nn.ModuleList(nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.1), nn.GELU(), nn.Linear(16, 6)) for _ in "qp")
optimizer = torch.optim.AdamW(towers.parameters(), lr=1e-2)


def forward_no_grad(tower, chunks):
    states, reps = [], []
    with torch.no_grad():
        for chunk in chunks:
            states.append(torch.get_rng_state())
            reps.append(tower(chunk))
    return torch.cat(reps).detach().requires_grad_(), states


for step in range(20):
    queries = torch.randn(24, 8)
    inputs = [queries.split(8), (queries.flip(1) + 0.1 * torch.randn(24, 8)).split(8)]
    cached = [forward_no_grad(tower, chunks) for tower, chunks in zip(towers, inputs)]
    loss = F.cross_entropy(cached[0][0] @ cached[1][0].T, torch.arange(24))
    loss.backward()
    optimizer.zero_grad()
    for tower, chunks, (reps, states) in zip(towers, inputs, cached):
        for chunk, state, gradient in zip(chunks, states, reps.grad.split(8)):
            with torch.random.fork_rng(devices=[]):
                torch.set_rng_state(state)
                surrogate = torch.dot(tower(chunk).flatten(), gradient.flatten())
            surrogate.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
