"""The critic is trained on the generator's output without detaching it, so the critic's backward frees the
generator graph that the generator's own update needs.

Repair: Detach the restored signal in the critic's loss.

error = "Trying to backward through the graph a second time"
names = ["self.restored", "restored"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Restorer:
    def __init__(self):
        self.net = nn.Sequential(nn.Conv1d(1, 4, 3, padding=1), nn.ReLU(True), nn.Conv1d(4, 1, 3, padding=1))
        self.critic = nn.Sequential(nn.Conv1d(1, 4, 3), nn.LeakyReLU(0.2, True), nn.Conv1d(4, 1, 3))
        self.net_opt = torch.optim.Adam(self.net.parameters(), lr=2e-3)
        self.critic_opt = torch.optim.Adam(self.critic.parameters(), lr=2e-3)

    def load(self, sharp):
        self.sharp = sharp
        self.blurred = F.avg_pool1d(sharp, 3, stride=1, padding=1)

    def update_critic(self):
        real_score = self.critic(self.sharp)
        fake_score = self.critic(self.restored)  #: broken blame
        #+ fake_score = self.critic(self.restored.detach())
        loss = (real_score - 1).square().mean() + fake_score.square().mean()
        self.critic_opt.zero_grad()
        loss.backward()  #: blame
        self.critic_opt.step()

    def update_net(self):
        fooling = (self.critic(self.restored) - 1).square().mean()
        loss = fooling + 10 * F.l1_loss(self.restored, self.sharp)
        self.net_opt.zero_grad()
        loss.backward()
        self.net_opt.step()
        return loss.item()

    def optimize(self):
        self.restored = self.blurred + self.net(self.blurred)
        self.update_critic()
        return self.update_net()


torch.manual_seed(21)
model = Restorer()
for signal in torch.randn(6, 4, 1, 16):
    model.load(signal)
    last = model.optimize()
print(f"final {last:.6f}")
