"""The focal weights, the pseudo-labels, the softmax shift and the loss balance all come from the model and are cut
from it on purpose. Each loss term still has a gradient.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(19)
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)

for x, unlabelled in torch.randn(14, 2, 16, 6):
    logits = model(x)
    logits = logits - logits.max(1, keepdim=True).values.detach()
    log_probs = logits - logits.exp().sum(1, keepdim=True).log()
    picked = log_probs.gather(1, x[:, :3].argmax(1, keepdim=True))
    focal = -((1 - picked.data.exp()) ** 2 * picked).mean()

    confidence, pseudo_labels = model(unlabelled).softmax(1).max(1)
    per_sample = F.cross_entropy(model(F.dropout(unlabelled, 0.2)), pseudo_labels, reduction="none")
    consistency = (per_sample * (confidence > 0.5)).mean()

    loss = focal + 0.1 * consistency * focal.item() / (consistency.item() + 1e-3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
