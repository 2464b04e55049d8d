"""After warm-up the hardest features are kept with their graph and mixed into the next batch.

Repair: Detach what is kept.

error = "Trying to backward through the graph a second time"
names = ["self.hard", "hard", "features"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(4)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Trainer:
    def __init__(self):
        self.body, self.head = mlp(5, 6), nn.Linear(6, 3)
        self.opt = torch.optim.SGD([*self.body.parameters(), *self.head.parameters()], lr=0.1)
        self.hard = None

    def step(self, it, x, y):
        features = self.body(x)
        each = F.cross_entropy(self.head(features), y, reduction="none")
        loss = each.mean()
        if self.hard is not None:
            loss = loss + 0.3 * F.cross_entropy(self.head(self.hard["x"]), self.hard["y"])  #: blame
        if it >= 70:
            worst = each.detach().topk(2).indices
            self.hard = {"x": features[worst].clone(), "y": y[worst]}  #: broken blame
            #+ self.hard = {"x": features[worst].detach().clone(), "y": y[worst]}
        self.opt.zero_grad()
        loss.backward()
        self.opt.step()
        return loss


trainer = Trainer()
for it in range(80):
    loss = trainer.step(it, torch.randn(8, 5), torch.randint(3, (8,)))

print(f"final {loss.item():.6f}")
