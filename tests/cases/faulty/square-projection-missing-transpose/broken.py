import torch
import torch.nn.functional as F
from kernels_broken import Project
from torch import nn

torch.manual_seed(23)
stem, head = nn.Linear(5, 8), nn.Linear(8, 2)
mixing = nn.Parameter(torch.randn(8, 8) / 3)
optimizer = torch.optim.SGD([*stem.parameters(), mixing, *head.parameters()], lr=0.1)

for x in torch.randn(10, 16, 5):
    hidden = Project.apply(stem(x).tanh(), mixing)
    loss = F.cross_entropy(head(hidden.tanh()), (x[:, 0] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
