"""An embedding helper written for inference normalises with /=, overwriting the tensor that norm() and the division
need for backward.

Repair: Divide out of place.

error = "modified by an inplace operation"
names = ["vectors"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class DualEncoder(nn.Module):
    def __init__(self, dim=6):
        super().__init__()
        self.towers = nn.ModuleDict({
            "image": nn.Sequential(nn.Flatten(), nn.Linear(16, 12), nn.GELU(), nn.Linear(12, dim)),
            "text": nn.Sequential(nn.EmbeddingBag(20, 12), nn.Linear(12, dim)),
        })
        self.log_scale = nn.Parameter(torch.tensor(2.0))

    def embed(self, kind, inputs):
        vectors = self.towers[kind](inputs)
        vectors /= vectors.norm(dim=-1, keepdim=True)  #: broken blame
        #+ vectors = vectors / vectors.norm(dim=-1, keepdim=True)
        return vectors

    def forward(self, images, captions):
        return self.log_scale.exp() * self.embed("image", images) @ self.embed("text", captions).t()


torch.manual_seed(35)
model = DualEncoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(6):
    images = torch.randint(256, (8, 4, 4)).float()
    images /= 255
    logits = model(images, torch.randint(20, (8, 5)))
    matches = torch.arange(8)
    loss = (F.cross_entropy(logits, matches) + F.cross_entropy(logits.t(), matches)) / 2
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        model.log_scale.clamp_(0, 4.6)
print(f"final {loss.item():.6f}")
