"""A running confusion matrix is updated with probabilities that carry graphs.

Repair: Detach the probabilities.

names = ["self.matrix", "matrix", "probabilities"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(23)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Confusion(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.register_buffer("matrix", torch.zeros(classes, classes))

    def forward(self, probabilities, labels):
        self.matrix.index_add_(0, labels, probabilities)  #: blame


model, confusion = mlp(6, 3, 64), Confusion(3)
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for x in torch.randn(60, 64, 6):
    labels, logits = x[:, :3].argmax(1), model(x)
    loss = F.cross_entropy(logits, labels)
    opt.zero_grad()
    loss.backward()
    opt.step()
    confusion(logits.softmax(1), labels)  #: broken blame
    #+ confusion(logits.detach().softmax(1), labels)
print("hits", confusion.matrix.trace().item())

print(f"final {loss.item():.6f}")
