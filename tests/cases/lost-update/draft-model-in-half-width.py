"""The weights themselves are bfloat16. Next to 1.0 its spacing is larger than any Adam step at this learning rate,
so the norms' gains get right gradients and stay at exactly 1.

Repair: Keep the weights in float32; autocast already does the arithmetic in bfloat16.

names = ["norm", "final_norm", "gain", "draft"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

VOCAB, WIDTH = 24, 16


class RootMeanNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        return self.gain * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)


class Draft(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, WIDTH)
        self.norm = RootMeanNorm()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.SiLU(), nn.Linear(32, WIDTH))
        self.final_norm = RootMeanNorm()
        self.out = nn.Linear(WIDTH, VOCAB, bias=False)

    def forward(self, tokens):
        h = self.embed(tokens)
        return self.out(self.final_norm(h + self.mlp(self.norm(h))))


def train(steps, dtype):
    successor = torch.randperm(VOCAB)
    draft = Draft().to(dtype)  #: broken blame
    #+ draft = Draft()
    optimizer = torch.optim.AdamW(draft.parameters(), lr=1e-3, weight_decay=0.0)  #: blame
    for _ in range(steps):
        tokens = torch.randint(VOCAB, (64,))
        with torch.autocast("cpu", dtype=dtype):
            logits = draft(tokens)
        loss = F.cross_entropy(logits.float(), successor[tokens])
        loss.backward()
        optimizer.step()  #: blame
        optimizer.zero_grad()
    return loss.item()


torch.manual_seed(0)
print(f"final {train(150, torch.bfloat16):.6f}")
