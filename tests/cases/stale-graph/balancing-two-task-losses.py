"""After a warm-up, autograd.grad is used to measure each task's gradient size without retain_graph, which frees the
heads' graphs before the real backward.

Repair: Pass retain_graph=True to the measuring autograd.grad call.

error = "Trying to backward through the graph a second time"
names = ["loss", "depth_loss", "label_loss"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

WARMUP = 12


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(5, 12), nn.ELU())
        self.depth = nn.Linear(12, 1)
        self.label = nn.Linear(12, 2)

    def forward(self, x):
        shared = self.trunk(x)
        return shared, self.depth(shared), self.label(shared)


def pull(loss, shared):
    (grad,) = torch.autograd.grad(loss, shared)  #: broken blame
    #+ (grad,) = torch.autograd.grad(loss, shared, retain_graph=True)
    return grad.norm()


def label_weight(step, depth_loss, label_loss, shared):
    if step < WARMUP:
        return 1.0
    ratio = pull(depth_loss, shared) / (pull(label_loss, shared) + 1e-6)  #: blame
    return ratio.clamp_(0.1, 10).item()


def main():
    torch.manual_seed(17)
    model = TwoHeads()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for step in range(20):
        x = torch.randn(16, 5)
        shared, depth, logits = model(x)
        depth_loss = F.smooth_l1_loss(depth, x.norm(dim=1, keepdim=True))
        label_loss = F.cross_entropy(logits, (x[:, 0] > 0).long())
        total = depth_loss + label_weight(step, depth_loss, label_loss, shared) * label_loss
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
    print(f"final {total.item():.6f}")


main()
