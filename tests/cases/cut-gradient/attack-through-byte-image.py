"""The image is cast to uint8 in preprocessing, and the classifier is frozen.

Repair: Stay in floating point.

error = "does not require grad and does not have a grad_fn"
names = ["image", "pixels", "candidate"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(31)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


classifier = nn.Sequential(nn.Flatten(), mlp(16, 3)).eval().requires_grad_(False)


def preprocess(image):
    pixels = (image.clamp(0, 1) * 255).to(torch.uint8)  #: broken blame
    #+ pixels = image.clamp(0, 1) * 255
    return (pixels.float() - 127.5) / 64


clean, wanted = torch.rand(2, 1, 4, 4), torch.tensor([2, 0])
delta = torch.zeros_like(clean, requires_grad=True)
opt = torch.optim.Adam([delta], lr=0.02)
for _ in range(8):
    candidate = clean + delta
    loss = F.cross_entropy(classifier(preprocess(candidate)), wanted)
    opt.zero_grad()
    loss.backward()
    opt.step()
    delta.data.clamp_(-0.1, 0.1)

print(f"final {loss.item():.6f}")
