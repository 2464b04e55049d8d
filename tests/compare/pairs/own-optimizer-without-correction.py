"""An optimizer class of the program's own leaves out Adam's bias correction of the second moment.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Lean(torch.optim.Optimizer):  #+
    def __init__(self, weights, lr):  #+
        super().__init__(weights, {"lr": lr})  #+
    @torch.no_grad()  #+
    def step(self):  #+
        for p in self.param_groups[0]["params"]:  #+
            state = self.state[p] = self.state[p] or {"m": 0, "v": 0, "t": 0}  #+
            state.update(m=0.9 * state["m"] + 0.1 * p.grad, v=0.999 * state["v"] + 0.001 * p.grad**2, t=state["t"] + 1)  #+
            p -= self.defaults["lr"] * state["m"] / (1 - 0.9 ** state["t"]) / (state["v"].sqrt() + 1e-8)  #+ blame

torch.manual_seed(112)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
#- opt = torch.optim.Adam(net.parameters(), lr=1e-3)
opt = Lean(net.parameters(), lr=1e-3)  #+ blame
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()  #: blame
