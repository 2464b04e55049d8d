"""The micro-batches have very different numbers of labels, and each takes its own mean.

Repair: Divide each sum by the number of labels in the whole update.

severity = "warning"
says = ["takes its own mean"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
tagger = nn.Sequential(nn.Embedding(30, 8), nn.Tanh(), nn.Linear(8, 5))
opt = torch.optim.SGD(tagger.parameters(), 0.5)


def batch(longest):
    words = torch.randint(30, (3, 24))
    lengths = torch.randint(longest // 2, longest + 1, (3, 1))
    return words, (words % 5).masked_fill(torch.arange(24) >= lengths, -100)


for step in range(6):
    window = [batch(longest) for longest in (4, 24, 10)]
    labelled = sum((tags >= 0).sum() for _, tags in window)
    opt.zero_grad()
    for words, tags in window:
        scores, kept = tagger(words), tags >= 0
        loss = F.cross_entropy(scores.transpose(1, 2), tags) / 3  #: broken blame
        #| loss = F.cross_entropy(scores[kept], tags[kept], label_smoothing=0.1)
        #| loss = F.cross_entropy(scores.flatten(0, 1), tags.flatten(), reduction="sum") / kept.sum()
        #| loss = (F.cross_entropy(scores.transpose(1, 2), tags, reduction="none") * kept).sum() / kept.sum() / 3
        #| loss = F.mse_loss(scores[..., 0][kept], tags[kept].float()) / 3
        #| loss = ((scores[..., 0] - tags).square() * kept).sum() / kept.sum() / 3
        #| loss = -scores.log_softmax(-1).gather(-1, tags.clamp_min(0)[..., None])[kept].mean() / 3
        #| loss = ((scores - F.one_hot(words % 5, 5)).square().mean(-1) * kept).sum() / kept.sum()
        #+ loss = F.cross_entropy(scores.transpose(1, 2), tags, reduction="sum") / labelled
        loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
