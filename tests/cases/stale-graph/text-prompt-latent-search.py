"""The prompt is encoded once with gradients on, and every step's loss reaches the encoder's freed graph.

Repair: Detach the encoded prompt.

error = "Trying to backward through the graph a second time"
names = ["prompt_code"]
notes = ["lost-update"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


text_encoder, image_encoder, generator = mlp(5, 6), mlp(12, 6), mlp(4, 12)
generator.requires_grad_(False)


class Prompt(nn.Module):
    def __init__(self, embed):
        super().__init__()
        self.register_buffer("embed", embed)  #: blame

    def forward(self, features):
        return 1 - F.cosine_similarity(features, self.embed).mean()  #: blame


prompt_code = text_encoder(torch.randn(1, 5)).float()  #: broken blame
#+ prompt_code = text_encoder(torch.randn(1, 5)).float().detach()
prompts = [Prompt(prompt_code)]
z = torch.randn(1, 4, requires_grad=True)
opt = torch.optim.Adam([z], lr=0.05)
for i in range(8):
    features = image_encoder(generator(z))
    loss = sum(prompt(features) for prompt in prompts)  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()
    with torch.no_grad():
        z.copy_(z.clamp(-2, 2))

print(f"final {loss.item():.6f}")
