"""Each loss gets unusual values on purpose.

They are: a cross-entropy by hand, a focal loss, a picked Q-value, masked labels, noisy labels, and signed advantages.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 4))
opt = torch.optim.SGD(model.parameters(), 0.05)
for x in torch.randn(6, 12, 6):
    scores, labels = model(x), x[:, :4].argmax(1)
    known = (x[:, :4] > 0).float().masked_fill(x[:, 2:] > 1, -1)
    loss = F.nll_loss(scores, labels) + scores.logsumexp(1).mean()
    #| loss = F.nll_loss((1 - scores.softmax(1)) ** 2 * scores.log_softmax(1), labels)
    #| loss = F.mse_loss(-F.nll_loss(scores, labels, reduction="none"), x[:, 5])
    #| loss = F.binary_cross_entropy_with_logits(scores, known, reduction="none")[known >= 0].mean()
    #| loss = F.binary_cross_entropy_with_logits(scores, 0.7 + 0.5 * torch.rand(12, 4))
    #| loss = F.cross_entropy(scores, F.one_hot(labels, 4) * x[:, 5:])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
