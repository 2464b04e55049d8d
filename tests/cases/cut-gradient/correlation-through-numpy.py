"""The correlation loss is computed in NumPy.

Repair: Use torch.corrcoef.

error = "does not require grad and does not have a grad_fn"
names = ["prediction", "scores", "a"]
"""

import numpy as np  #: broken
import torch
from torch import nn

torch.manual_seed(29)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def to_array(t):
    return t.detach().cpu().numpy().ravel()  #: blame


class PearsonLoss(nn.Module):
    def forward(self, prediction, target):
        a, b = to_array(prediction), to_array(target)  #: broken blame
        return 1 - torch.as_tensor(np.corrcoef(a, b)[0, 1])  #: broken blame
        #+ return 1 - torch.corrcoef(torch.stack([prediction.flatten(), target.flatten()]))[0, 1]


model, criterion = mlp(5, 1), PearsonLoss()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for x in torch.randn(6, 12, 5):
    print("input spread", to_array(x).std())
    scores = model(x)
    loss = criterion(scores, x[:, 0])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
