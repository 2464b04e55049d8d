"""The fresh prediction is stored under a misspelt name and never read, so day_loss uses the verdict_made of the
generator phase, whose graph gen_loss.backward() already used. retain_graph=True keeps that graph, but
gen_opt.step() has changed its weights.

Repair: Spell the name verdict_made and drop retain_graph=True.

error = "modified by an inplace operation"
names = ["verdict_made", "verdict_mabe"]
remedy = "UseName"
"""

import random

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
random.seed(0)


def translator():
    return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.InstanceNorm2d(4), nn.ReLU(inplace=True),
                         nn.Conv2d(4, 3, 3, padding=1), nn.Tanh())


def judge():
    return nn.Sequential(nn.Conv2d(3, 4, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(4, 1, 3, padding=1))


def gan_loss(verdict, label):
    return F.mse_loss(verdict, torch.full_like(verdict, label))


class ImagePool:
    def __init__(self, capacity):
        self.capacity, self.images = capacity, []

    def exchange(self, batch):
        self.images.extend(batch.detach().unbind(0))
        self.images = self.images[-self.capacity:]
        return torch.stack(random.sample(self.images, len(batch)))


to_night, to_day, day_judge, night_judge = translator(), translator(), judge(), judge()
gen_opt = torch.optim.Adam([*to_night.parameters(), *to_day.parameters()], lr=2e-3)
day_opt = torch.optim.Adam(day_judge.parameters(), lr=2e-3)
night_opt = torch.optim.Adam(night_judge.parameters(), lr=2e-3)
day_pool, night_pool = ImagePool(6), ImagePool(6)

for step in range(5):
    day, night = torch.rand(2, 3, 8, 8), -torch.rand(2, 3, 8, 8)

    gen_opt.zero_grad()
    identity = F.l1_loss(to_night(night), night) + F.l1_loss(to_day(day), day)
    made_night = to_night(day)
    verdict_made = night_judge(made_night)
    fooling = gan_loss(verdict_made, 1.0)
    made_day = to_day(night)
    verdict_made = day_judge(made_day)
    fooling = fooling + gan_loss(verdict_made, 1.0)
    cycle = F.l1_loss(to_day(made_night), day) + F.l1_loss(to_night(made_day), night)
    gen_loss = fooling + 5 * identity + 10 * cycle
    gen_loss.backward(retain_graph=True)  #: broken
    #+ gen_loss.backward()
    gen_opt.step()

    day_opt.zero_grad()
    verdict_true = day_judge(day)
    verdict_mabe = day_judge(day_pool.exchange(made_day).detach())  #: broken blame
    #+ verdict_made = day_judge(day_pool.exchange(made_day).detach())
    day_loss = (gan_loss(verdict_true, 1.0) + gan_loss(verdict_made, 0.0)) / 2  #: blame
    day_loss.backward()
    day_opt.step()

    night_opt.zero_grad()
    verdict_true = night_judge(night)
    verdict_made = night_judge(night_pool.exchange(made_night).detach())
    night_loss = (gan_loss(verdict_true, 1.0) + gan_loss(verdict_made, 0.0)) / 2
    night_loss.backward()
    night_opt.step()

print(f"final {night_loss.item():.6f}")
