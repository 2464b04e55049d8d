"""Temporal Graph Networks. Node memory is overwritten with graph-carrying values within a step and detached in
place after it; raw messages are kept without a graph and processed in the next batch, so the GRU still learns.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)


class Memory(nn.Module):
    def __init__(self, nodes, dim):
        super().__init__()
        self.gru, self.pending = nn.GRUCell(dim + 2, dim), None
        self.register_buffer("memory", torch.empty(nodes, dim))
        self.reset_state()

    def reset_state(self):
        self.memory.data.fill_(0)
        self.pending = None

    def forward(self):
        if self.pending is not None:
            src, dst, raw = self.pending
            self.memory[src] = self.gru(torch.cat([self.memory[dst], raw], 1), self.memory[src])
        return self.memory


memory, link = Memory(16, 6), nn.Sequential(nn.Linear(12, 12), nn.ReLU(), nn.Linear(12, 1))
optimizer = torch.optim.Adam([*memory.parameters(), *link.parameters()], lr=1e-2)
traits = torch.randn(16, 2)
for epoch in range(3):
    memory.reset_state()
    for batch in range(22):
        optimizer.zero_grad()
        src = torch.randperm(16)[:6]
        dst, negative = (src + 2) % 16, torch.randint(0, 16, (6,))
        z = memory()
        positive_out, negative_out = link(torch.cat([z[src], z[dst]], 1)), link(torch.cat([z[src], z[negative]], 1))
        loss = F.softplus(-positive_out).mean() + F.softplus(negative_out).mean()
        memory.pending = (src, dst, traits[src])
        loss.backward()
        optimizer.step()
        memory.memory.detach_()

print(f"final {loss.item():.6f}")
