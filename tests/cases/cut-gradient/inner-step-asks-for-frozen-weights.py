"""An inner step differentiates by all of the model's weights, and the first layer is frozen on purpose.

Repair: Leave the frozen weights out.

error = "does not require grad"
advises = ["only by the weights that require grad"]
never_says = ["only turns the missing gradient into None"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
model[0].requires_grad_(False)  #: blame
optimizer = torch.optim.SGD(model[2].parameters(), 0.05)
for _ in range(10):
    x = torch.randn(16, 2)
    weights = {name: weight.clone() for name, weight in model.named_parameters()}  #: broken
    #| weights = dict(model.named_parameters())
    #+ weights = dict(model[2].named_parameters("2"))
    inner = F.mse_loss(functional_call(model, weights, x), x[:, :1])
    gradients = torch.autograd.grad(inner, list(weights.values()), create_graph=True)
    adapted = {name: weight - 0.1 * gradient for (name, weight), gradient in zip(weights.items(), gradients)}
    loss = F.mse_loss(functional_call(model, adapted, x), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
