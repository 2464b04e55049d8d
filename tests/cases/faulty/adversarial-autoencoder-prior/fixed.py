import torch
import torch.nn as nn
import torch.nn.functional as F


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


torch.manual_seed(46)
encoder = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 2))
decoder = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 10))
critic = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))
auto_opt = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=5e-3)
critic_opt = torch.optim.Adam(critic.parameters(), lr=5e-3)
mixing = torch.randn(2, 10)

for step in range(12):
    cells = torch.tanh(torch.randn(24, 2) @ mixing)
    code = encoder(cells)

    prior = torch.randn_like(code)
    telling = F.softplus(-critic(prior)).mean() + F.softplus(critic(code.detach())).mean()
    update(critic_opt, telling)

    fooling = F.softplus(-critic(code)).mean()
    loss = F.mse_loss(decoder(code), cells) + 0.5 * fooling
    update(auto_opt, loss)

print(f"final {loss.item():.6f}")
