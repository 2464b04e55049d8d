import torch
import torch.nn.functional as F
from experts_fixed import Mixture

torch.manual_seed(7)
model = Mixture()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for x in torch.randn(20, 12, 4):
    out, stats = model(x)
    loss = F.mse_loss(out, x.sin()) + 0.5 * stats["balance"]
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
