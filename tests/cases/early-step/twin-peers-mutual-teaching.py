"""Both peers' outputs are computed first; one peer is updated before the other's loss, which includes it, is
backpropagated.

Repair: Backpropagate both losses before any update.

error = "modified by an inplace operation"
names = ["peers", "nets", "peer.net", "net"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(14)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Peer:
    def __init__(self):
        self.net = mlp(4, 3)
        self.opt = torch.optim.SGD(self.net.parameters(), lr=0.1)


peers = [Peer(), Peer()]
for x in torch.randn(5, 8, 4):
    y = x[:, :3].argmax(1)
    logits = [peer.net(x) for peer in peers]
    gap = F.mse_loss(*logits)
    losses = [F.cross_entropy(out, y) + 0.5 * gap for out in logits]
    for peer in peers:
        peer.opt.zero_grad()
    for peer, loss in zip(peers, losses):
        loss.backward(retain_graph=True)
    #+ for peer in peers:
        peer.opt.step()  #: blame

print(f"final {loss.item():.6f}")
