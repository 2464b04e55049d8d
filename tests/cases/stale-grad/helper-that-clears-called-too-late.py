r"""The helper clears both optimizers. Its second call comes after the backward pass, so the generator never learns.

Repair: Move that call. The helper is right, and the critic's update needs it as it is.

advises = ['move `self.reset_grad\(\)` from line \d+ to just before the backward pass']
"""

import torch
from torch import nn

torch.manual_seed(0)


class Solver:
    def __init__(self):
        self.generator, self.critic = nn.Linear(4, 4), nn.Linear(4, 1)
        self.g_opt = torch.optim.Adam(self.generator.parameters(), 1e-3)
        self.c_opt = torch.optim.Adam(self.critic.parameters(), 1e-3)

    def reset_grad(self):
        """Clear both networks."""
        for optimizer in (self.g_opt, self.c_opt):
            optimizer.zero_grad()

    def train(self):
        for real, noise in torch.randn(12, 2, 8, 4):
            c_loss = self.critic(self.generator(noise)).mean() - self.critic(real + 1).mean()
            self.reset_grad()
            c_loss.backward()
            self.c_opt.step()
            g_loss = -self.critic(self.generator(noise)).mean()
            #+ self.reset_grad()
            g_loss.backward()
            self.reset_grad()  #: broken blame
            self.g_opt.step()
        return g_loss


print(f"final {Solver().train().item():.6f}")
