"""PyTorch's Transformer encoder under bfloat16. The keys' bias has a gradient of pure rounding."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(11)
layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
net = nn.Sequential(nn.Embedding(20, 32), nn.TransformerEncoder(layer, 2), nn.Linear(32, 20))
opt = torch.optim.AdamW(net.parameters(), lr=3e-3)
for ids in torch.randint(20, (4, 6, 10)):
    opt.zero_grad()
    #- logits = net(ids)
    with torch.autocast("cpu", dtype=torch.bfloat16):  #+
        logits = net(ids)  #+
    F.cross_entropy(logits.float().flatten(0, 1), ids.roll(1, 1).flatten()).backward()
    opt.step()
