"""detach() is called on the hidden state but its result is thrown away.

Repair: Assign the detached state.

error = "Trying to backward through the graph a second time"
names = ["hidden"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable

torch.manual_seed(2)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.GRU(3, 8), nn.Linear(8, 2)

    def forward(self, x, h):
        y, h = self.rnn(x, h)
        return self.out(y), h


model = Tagger()
opt = torch.optim.SGD(model.parameters(), lr=0.1)
hidden = Variable(torch.zeros(1, 4, 8))
for chunk in torch.randn(30, 4, 3).split(5):
    hidden.detach()  #: broken blame
    #+ hidden = hidden.detach()
    scores, hidden = model(Variable(chunk), hidden)  #: blame
    loss = F.cross_entropy(scores.view(-1, 2), (chunk[..., 0] > 0).long().view(-1))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
