"""nn.KLDivLoss's default reduction averages over classes as well as samples, so the soft term is 6 times smaller than
the old per-sample sum.

stage = "forward"
also_accept = ["gradients"]
names = ["divergence"]
"""
import warnings

import torch
import torch.nn.functional as F
from torch import nn

warnings.simplefilter("ignore", UserWarning)
TEMPERATURE = 2.0
torch.manual_seed(33)
field_guide = torch.randn(15, 6)
specimens = torch.randn(5, 28, 15)
apprentice = nn.Sequential(nn.Linear(15, 22), nn.Mish(), nn.Linear(22, 6))
divergence = nn.KLDivLoss()  #+ blame


def objective(logits, expert):
    hard = F.cross_entropy(logits, expert.argmax(1))
    wanted = F.softmax(expert / TEMPERATURE, 1)
    guessed = F.log_softmax(logits / TEMPERATURE, 1)
    #- soft = (wanted * (wanted.log() - guessed)).sum(1).mean()
    soft = divergence(guessed, wanted)  #+ blame
    return 0.5 * hard + 0.5 * TEMPERATURE ** 2 * soft  #: blame


opt = torch.optim.Adamax(apprentice.parameters(), lr=5e-3)
for basket in specimens:
    logits = apprentice(basket)
    loss = objective(logits, basket @ field_guide)  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()
print("final", loss.item())
