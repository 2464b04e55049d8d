import torch
from mining_broken import hardest_triplets
from torch import nn

torch.manual_seed(7)
embedder = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 4))
optimizer = torch.optim.Adam(embedder.parameters(), lr=1e-2)
people = torch.arange(4).repeat_interleave(3)
looks = torch.randn(4, 8)

for step in range(6):
    loss = hardest_triplets(embedder(looks[people] + torch.randn(12, 8)), people)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
