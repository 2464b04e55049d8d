"""A compiled model with a graph break and a cut.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.gate, self.head = nn.Linear(8, 16), nn.Linear(16, 16), nn.Linear(16, 1)

    def forward(self, x):
        h = self.body(x)
        torch._dynamo.graph_break()
        #- return self.head(h * self.gate(h).sigmoid())
        return self.head(h * self.gate(h.detach()).sigmoid())  #+ blame

torch.manual_seed(97)
net = Net()
net = torch.compile(net, backend="aot_eager")  #+
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    out = net(x)  #: blame
    F.mse_loss(out, x[:, :1]).backward()
    opt.step()
