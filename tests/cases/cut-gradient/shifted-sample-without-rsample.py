"""The latent is drawn with `sample`, and shifted by a weight. The reconstruction never trains the encoder.

Repair: Use `rsample`.

severity = "warning"
remedy = "Rewrite"
advises = ["rsample"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x = torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
decoder, b = mlp(), nn.Parameter(torch.zeros(4))
opt.add_param_group({"params": [*decoder.parameters(), b]})
for step in range(8):
    mu = model(x)
    z = torch.distributions.Normal(mu, 1.0).sample()  #: broken blame
    #+ z = torch.distributions.Normal(mu, 1.0).rsample()
    loss = F.mse_loss(decoder(z + b), x) + mu.pow(2).mean()
    #| loss = F.mse_loss(decoder(z - b), x) + mu.pow(2).mean()
    update(opt, loss)

print(f"final {loss.item():.6f}")
