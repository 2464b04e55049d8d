r"""Each step goes on from the last state in a list, whose graph the step before has freed.

Repair: Detach the states after each update.

error = "Trying to backward through the graph a second time"
advises = ["detach.*states|states.*detach"]
never_says = ['states\.detach|states\.clear']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
states = [torch.zeros(16, 4)]
for t in range(3):
    for k in range(4):
        states.append(model(states[-1] + x))  #: blame
        #| states.append(model(states[len(states) - 1] + x))
    loss = F.mse_loss(states[-1], y)
    update(opt, loss)
    #+ states = [state.detach() for state in states]

print(f"final {loss.item():.6f}")
