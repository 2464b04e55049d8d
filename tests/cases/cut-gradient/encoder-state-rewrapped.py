"""The encoder's state is rewrapped in a Variable before the decoder, so the encoder never learns.

Repair: Pass the state on as it is.

names = ["encoder", "context", "self.encoder"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable  #: broken

torch.manual_seed(1)


class Seq2Seq(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder, self.out = nn.GRU(2, 8), nn.GRU(2, 8), nn.Linear(8, 2)

    def forward(self, source):
        _, context = self.encoder(source)
        context = Variable(context.data, requires_grad=True)  #: broken blame
        return self.out(self.decoder(torch.zeros_like(source), context)[0])


model = Seq2Seq()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for source in torch.randn(15, 4, 6, 2):
    loss = F.mse_loss(model(source), source.flip(0))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
