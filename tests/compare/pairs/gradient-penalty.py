"""A gradient penalty, with its norm written another way."""
import torch
from torch import nn

torch.manual_seed(55)
critic = nn.Sequential(nn.Linear(6, 16), nn.Softplus(), nn.Linear(16, 1))
opt = torch.optim.Adam(critic.parameters(), betas=(0.0, 0.9))
for real, fake in torch.randn(5, 2, 12, 6):
    mixed = torch.lerp(real, fake, torch.rand(12, 1)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
    #- size = slope.square().sum(1).sqrt()
    size = slope.norm(dim=1)  #+
    opt.zero_grad()
    (critic(fake).mean() - critic(real).mean() + 10 * (size - 1).square().mean()).backward()
    opt.step()
    with torch.no_grad():
        critic[0].weight.clamp_(-0.3, 0.3)
