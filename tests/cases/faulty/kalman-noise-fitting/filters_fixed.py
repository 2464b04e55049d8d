import torch
from torch import nn


class Kalman(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_q, self.log_r = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        self.mean, self.var, self.ticks = torch.zeros(()), torch.ones(()), 0

    def forward(self, y):
        if self.ticks % 10 == 0:
            self.mean, self.var = self.mean.detach(), self.var.detach()
        self.ticks += 1
        prior = self.var + self.log_q.exp()
        spread, miss = prior + self.log_r.exp(), y - self.mean
        self.mean = self.mean + prior / spread * miss
        self.var = (1 - prior / spread) * prior
        return spread.log() + miss**2 / spread
