"""The old attention scales by 1/sqrt(model width); scaled_dot_product_attention's default is 1/sqrt(head width).

stage = "forward"
names = ["layers.0", "layers[0]", "layers.0.merge", "layers[0].merge"]
"""
import math

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, FRAMES = 32, 2, 14


class Listen(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key = nn.Linear(WIDTH, WIDTH)
        self.value = nn.Linear(WIDTH, WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = (f(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for f in (self.query, self.key, self.value))
        #- future = torch.ones(FRAMES, FRAMES).triu(1).bool()
        #- logits = torch.einsum("bhid,bhjd->bhij", q, k) / math.sqrt(WIDTH)
        #- heard = torch.einsum("bhij,bhjd->bhid", logits.masked_fill(future, -1e9).softmax(-1), v)
        heard = F.scaled_dot_product_attention(q, k, v, is_causal=True)  #+ blame
        return x + self.merge(heard.transpose(1, 2).flatten(2))  #: blame


class Singer(nn.Module):
    def __init__(self):
        super().__init__()
        self.bands = nn.Linear(8, WIDTH)
        self.layers = nn.ModuleList([Listen(), Listen()])
        self.following = nn.Linear(WIDTH, 8)

    def forward(self, song):
        x = self.bands(song)
        for layer in self.layers:
            x = layer(x)  #: blame
        return self.following(x)


torch.manual_seed(3)
singer = Singer()
opt = torch.optim.Adam(singer.parameters(), lr=1e-3)
for song in torch.randn(4, 6, FRAMES + 1, 8):
    loss = (singer(song[:, :-1]) - song[:, 1:]).square().mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
print("final", loss.item())
