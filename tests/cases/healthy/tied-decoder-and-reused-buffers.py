"""Every uninitialised tensor is written in full before it is read, some through .data, out= or slices. The
transposed weight is made once, but it is a view, so it follows each update.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(7)
torch.use_deterministic_algorithms(True)

weight = nn.Parameter(torch.Tensor(4, 10))
weight.data.uniform_(-0.3, 0.3)
offset = nn.Parameter(torch.empty(10))
nn.init.zeros_(offset)
decoder_weight = weight.t()
optimizer = torch.optim.SGD([weight, offset], lr=0.2)

signals = torch.randn(64, 3) @ torch.randn(3, 10)
batch = torch.FloatTensor(16, 10)
noise = torch.empty_like(batch)

for chunk in signals.split(16) * 3:
    batch.copy_(chunk)
    torch.randn(16, 10, out=noise)
    scale = batch.new_empty(16, 1)
    for half in range(2):
        scale[8 * half : 8 * half + 8] = 0.1 * (half + 1)
    code = torch.tanh(F.linear(batch + scale * noise, weight))
    loss = F.mse_loss(F.linear(code, decoder_weight, offset), batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
