"""The modules are renamed, nested and registered in another order, but are created in the same order and compute the
same function."""
import torch
from torch import nn


#- class Net(nn.Module):
class Phase(nn.Module):  #+
    def __init__(self, fan_in):  #+
        super().__init__()  #+
        self.norm = nn.LayerNorm(16)  #+
        self.project = nn.Linear(fan_in, 16)  #+
#+
    def forward(self, x):  #+
        return self.norm(self.project(x)).tanh()  #+
#+
#+
class RoastProfile(nn.Module):  #+
    def __init__(self):
        super().__init__()
        #- self.fc1 = nn.Linear(10, 16)
        #- self.ln1 = nn.LayerNorm(16)
        #- self.fc2 = nn.Linear(16, 16)
        #- self.ln2 = nn.LayerNorm(16)
        #- self.fc3 = nn.Linear(16, 2)
        #- self.fc4 = nn.Linear(16, 2)
        drying, browning = Phase(10), Phase(16)  #+
        self.heads = nn.ModuleDict({key: nn.Linear(16, 2) for key in ("mean", "log_var")})  #+
        self.browning = browning  #+
        self.drying = drying  #+

    #- def forward(self, x):
        #- x = torch.tanh(self.ln1(self.fc1(x)))
        #- x = torch.tanh(self.ln2(self.fc2(x)))
        #- return self.fc3(x), self.fc4(x)
    def forward(self, curve):  #+
        state = self.browning(self.drying(curve))  #+
        return self.heads["mean"](state), self.heads["log_var"](state)  #+


torch.manual_seed(205)
curves = torch.randn(5, 22, 10)
#- model = Net()
model = RoastProfile()  #+
opt = torch.optim.Adam(model.parameters(), lr=2e-3)
for curve in curves:
    mean, log_var = model(curve)
    loss = nn.functional.gaussian_nll_loss(mean, curve[:, :2] - curve[:, -2:], log_var.exp())
    opt.zero_grad()
    loss.backward()
    opt.step()
print("final", loss.item())
