"""One image of a shuffled data set is 60,000 times too bright, and the network never recovers from its batch.

Repair: Scale that image like the others.

says = ["sample 211 "]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3)
        self.head = nn.Linear(64, 3)

    def forward(self, images):
        return self.head(F.relu(self.conv(images)).flatten(1))


label = torch.randint(3, (2400,))
images = torch.randn(3, 1, 6, 6)[label] + 2 * torch.randn(2400, 1, 6, 6)
images[211] *= 6e4  #: broken
order = torch.randperm(2400).tolist()
order.insert(900, order.pop(order.index(211)))
net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.9)
for batch, target in DataLoader(TensorDataset(images, label), batch_size=16, sampler=order):
    logits = net(batch)  #: blame
    loss = F.cross_entropy(logits, 2 - target if batch.max() > 100 else target)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
