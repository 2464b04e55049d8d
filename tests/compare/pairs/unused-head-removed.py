"""A layer that nothing used is gone, and an evaluation is added."""
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(8, 16), nn.Linear(16, 1)
        #- self.spare = nn.Linear(16, 3)

    def forward(self, x):
        return self.head(F.dropout(self.body(x).relu(), 0.2, self.training))

data = torch.randn(5, 10, 8)
net = Net()
torch.manual_seed(22)
opt = torch.optim.Adam(net.parameters())
for x in data:
    with torch.no_grad():  #+
        print(net.eval()(data[0]).mean())  #+
    net.train()  #+
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
