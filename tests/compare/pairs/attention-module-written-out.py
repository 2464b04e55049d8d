"""nn.MultiheadAttention is written out with three projections, whose biases all start at zero."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(89)
attention = nn.MultiheadAttention(16, 2, batch_first=True)
parts = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))
for part, weight in zip(parts, attention.in_proj_weight.chunk(3)):
    part.load_state_dict({"weight": weight, "bias": torch.zeros(16)})
#- opt = torch.optim.Adam(attention.parameters(), lr=0.01)
opt = torch.optim.Adam([*parts.parameters(), *attention.out_proj.parameters()], lr=0.01)  #+
for x in torch.randn(4, 5, 7, 16):
    #- out = attention(x, x, x)[0]
    q, k, v = (part(x).view(5, 7, 2, 8).transpose(1, 2) for part in parts)  #+
    out = attention.out_proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))  #+
    opt.zero_grad()
    F.mse_loss(out, x.flip(1)).backward()
    opt.step()
