import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(37)


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 1))

    def forward(self, documents):
        return self.tower(documents).squeeze(-1)

    @torch.no_grad()
    def predict(self, documents):
        return self(documents)

    def training_step(self, documents, clicked):
        scores = self(documents)
        return F.cross_entropy(scores, clicked)


ranker = Ranker()
optimizer = torch.optim.Adam(ranker.parameters(), lr=1e-2)
for documents in torch.randn(6, 8, 4, 5):
    loss = ranker.training_step(documents, documents[..., 0].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
