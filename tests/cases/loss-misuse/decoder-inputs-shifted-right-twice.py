"""The batch's decoder inputs already begin with the start token, and the model shifts them to the right again.

Repair: Give the model the labels as they are.

severity = "warning"
says = ["inputs are shifted twice"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def shift_right(tokens):
    shifted = tokens.new_zeros(tokens.shape)
    shifted[:, 1:] = tokens[:, :-1].clone()  #: blame
    return shifted


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)
        self.encoder, self.decoder = nn.GRU(8, 8, batch_first=True), nn.GRU(8, 8, batch_first=True)

    def forward(self, source, written):
        summary = self.encoder(self.embed(source))[1]
        return self.head(self.decoder(self.embed(shift_right(written)), summary)[0])


model = Translator()
opt = torch.optim.Adam(model.parameters(), 0.01)
for source in torch.randint(1, 20, (6, 4, 9)):
    labels = source.flip(1)
    written = torch.cat([torch.zeros_like(labels[:, :1]), labels[:, :-1]], 1)  #: broken blame
    #+ written = labels
    loss = F.cross_entropy(model(source, written).transpose(1, 2), labels)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
