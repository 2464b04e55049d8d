"""Only the network's optimizer is cleared. The class centres have their own optimizer, so their gradient
accumulates over the run and is applied again at every step.

Repair: Clear the centres' optimizer too.

names = ["centres", "self.centres", "self.centre_opt", "centre_opt"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Trainer:
    def __init__(self, identities, width=6):
        self.embed = nn.Sequential(nn.Linear(14, 20), nn.PReLU(), nn.Linear(20, width))
        self.classify = nn.Linear(width, identities)
        self.centres = nn.Parameter(torch.randn(identities, width))
        self.net_opt = torch.optim.Adam([*self.embed.parameters(), *self.classify.parameters()], lr=5e-3)
        self.centre_opt = torch.optim.SGD([self.centres], lr=0.5)

    def loss(self, codes, identity):
        embedding = self.embed(codes)
        compactness = (embedding - self.centres[identity]).square().sum(1).mean()
        return F.cross_entropy(self.classify(embedding), identity) + 0.05 * compactness

    def step(self, codes, identity):
        loss = self.loss(codes, identity)
        self.net_opt.zero_grad()  #: blame
        #+ self.centre_opt.zero_grad()
        loss.backward()  #: blame
        self.net_opt.step()
        self.centre_opt.step()  #: blame
        return loss.item()


def main():
    torch.manual_seed(45)
    templates = torch.randn(5, 14)
    trainer = Trainer(len(templates))
    for _ in range(16):
        identity = torch.randint(5, (20,))
        last = trainer.step(templates[identity] + 0.4 * torch.randn(20, 14), identity)
    print(f"final {last:.6f}")


main()
