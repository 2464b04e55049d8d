"""The batch already holds the next tokens, and the loss shifts them again.

Repair: Shift once.

severity = "warning"
says = ["shifted twice"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.memory, self.head = nn.Embedding(20, 8), nn.LSTM(8, 8, batch_first=True), nn.Linear(8, 20)

    def forward(self, tokens, labels):
        scores = self.head(self.memory(self.embed(tokens))[0])
        return F.cross_entropy(scores[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        #| return F.cross_entropy(scores[:, :-1].transpose(1, 2), labels[:, 1:])
        #| return F.cross_entropy(scores.flatten(0, 1), F.pad(labels, (0, 1), value=-100)[:, 1:].flatten())
        #| return -scores[:, :-1].log_softmax(-1).gather(-1, labels[:, 1:, None]).mean()
        #| return F.cross_entropy(scores[:, :-1][labels[:, 1:] > 2], labels[:, 1:][labels[:, 1:] > 2])


model = Writer()
opt = torch.optim.Adam(model.parameters(), 0.01)
for text in torch.randint(20, (6, 4, 9)):
    loss = model(text[:, :-1], text[:, 1:])  #: broken blame
    #+ loss = model(text[:, :-1], text[:, :-1])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
