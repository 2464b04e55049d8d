"""The adversary's fused Adam step comes before the encoder's loss is back-propagated through it. A fused step does
not raise the weights' versions, so backward silently mixes new weights with old activations.

Repair: Compute the encoder's loss after the adversary's update.

names = ["adversary", "adversary.2.weight"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder = nn.Linear(6, 4)
adversary = nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 1))
encoder_opt = torch.optim.SGD(encoder.parameters(), lr=0.1)
adversary_opt = torch.optim.Adam(adversary.parameters(), lr=5e-2, fused=True)

for x in torch.randn(10, 24, 6):
    private = x[:, 5:]
    code = encoder(x)
    guess_loss = F.mse_loss(adversary(code.detach()), private)
    encoder_loss = F.mse_loss(code, x[:, :4]) - 0.3 * F.mse_loss(adversary(code), private)  #: broken

    adversary_opt.zero_grad()
    guess_loss.backward()
    adversary_opt.step()  #: blame

    #+ encoder_loss = F.mse_loss(code, x[:, :4]) - 0.3 * F.mse_loss(adversary(code), private)
    encoder_opt.zero_grad()
    encoder_loss.backward()
    encoder_opt.step()
print(f"final {encoder_loss.item():.6f}")
