"""Four wide layers are drawn with a standard deviation of 1, so the first logits are in the thousands.

Repair: Divide by the root of the width.

says = ["first weights are too large"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Layer(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(n_in, n_out))  #: broken blame
        #+ self.weight = nn.Parameter(torch.randn(n_in, n_out) / n_in**0.5)

    def forward(self, x):
        return x @ self.weight


model = nn.Sequential(Layer(32, 64), nn.ReLU(), Layer(64, 64), nn.ReLU(), Layer(64, 64), nn.ReLU(), Layer(64, 5))
opt = torch.optim.Adam(model.parameters(), lr=1e-3)
for step in range(100):
    x = torch.randn(32, 32)
    loss = F.cross_entropy(model(x), x[:, :5].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
