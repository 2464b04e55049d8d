"""IWAE with the doubly reparameterised estimator. The posterior's parameters are detached inside log q, the
importance weights are constants, and a hook on z reweights the encoder's gradient, which is unbiased.
"""

import torch
import torch.nn as nn

torch.manual_seed(1)

encoder = nn.Sequential(nn.Linear(8, 12), nn.Tanh(), nn.Linear(12, 4))
decoder = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 8))
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-2, amsgrad=True)
data = (torch.randn(64, 2) @ torch.randn(2, 8) > 0).float()
Normal = torch.distributions.Normal


def dreg(x, K=5):
    mu, log_sigma = encoder(x).chunk(2, dim=1)
    z = Normal(mu, log_sigma.exp()).rsample([K])
    log_q = Normal(mu.detach(), log_sigma.detach().exp()).log_prob(z).sum(-1)
    log_px = torch.distributions.Bernoulli(logits=decoder(z)).log_prob(x).sum(-1)
    lw = Normal(0.0, 1.0).log_prob(z).sum(-1) + log_px - log_q
    with torch.no_grad():
        weight = (lw - lw.logsumexp(0, keepdim=True)).exp()
    z.register_hook(lambda grad: weight.unsqueeze(-1) * grad)
    return -(weight * lw).sum(0).mean()


for epoch in range(10):
    for (x,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(data), batch_size=16, shuffle=True):
        optimizer.zero_grad()
        loss = dreg(x)
        loss.backward()
        optimizer.step()

print(f"final {loss.item():.6f}")
