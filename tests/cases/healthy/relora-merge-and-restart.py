"""ReLoRA. The base weight is frozen, A's gradient is exactly zero whenever B has just been zeroed, and merges and
optimizer resets happen between steps.
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)


class ReLoRALinear(nn.Module):
    def __init__(self, n_in, n_out, rank=2):
        super().__init__()
        self.base = nn.Linear(n_in, n_out).requires_grad_(False)
        self.lora_A = nn.Parameter(self.base.weight.new_empty(rank, n_in))
        self.lora_B = nn.Parameter(self.base.weight.new_empty(n_out, rank))
        self.restart()

    def restart(self):
        nn.init.kaiming_uniform_(self.lora_A, a=math.sqrt(5))
        nn.init.zeros_(self.lora_B)

    def merge(self):
        self.base.weight.data += self.lora_B @ self.lora_A
        self.restart()

    def forward(self, x):
        result = self.base(x)
        result += x @ self.lora_A.T @ self.lora_B.T
        return result


model = nn.Sequential(nn.Embedding(12, 8).requires_grad_(False), ReLoRALinear(8, 16), nn.GELU(), ReLoRALinear(16, 12))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-2)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: min(1.0, (s % 30) / 4))
for step in range(1, 91):
    tokens = torch.randint(0, 12, (32,))
    loss = F.cross_entropy(model(tokens), (5 * tokens + 1) % 12)
    loss.backward()
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
    if step % 30 == 0:
        model[1].merge()
        model[3].merge()
        for state in optimizer.state.values():
            state["exp_avg"].zero_()
            state["exp_avg_sq"].zero_()

print(f"final {loss.item():.6f}")
