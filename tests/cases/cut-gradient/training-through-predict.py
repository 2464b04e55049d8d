"""The training step calls a predict method that is decorated with no_grad.

Repair: Call the model's forward instead.

error = "does not require grad and does not have a grad_fn"
names = ["scores", "self.predict"]
"""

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

    @torch.no_grad()  #: blame
    def predict(self, documents):  #: blame
        return self(documents)  #: blame

    def training_step(self, documents, clicked):
        scores = self.predict(documents)  #: broken blame
        #+ scores = self(documents)
        return F.cross_entropy(scores, clicked)


ranker = Ranker()
optimizer = torch.optim.Adam(ranker.parameters(), lr=1e-2)
for documents in torch.randn(6, 8, 4, 5):
    loss = ranker.training_step(documents, documents[..., 0].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
