"""Only the first half of the LSTM's (hidden, cell) tuple is detached between chunks, so the cell state carries the
previous chunk's graph into the next loss.

Repair: Detach the cell state as well.

error = "Trying to backward through the graph a second time"
names = ["state", "cell", "self.state"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(28)


class CharModel(nn.Module):
    def __init__(self, vocab=12, width=16):
        super().__init__()
        self.embed = nn.Embedding(vocab, 8)
        self.lstm = nn.LSTM(8, width, num_layers=2, batch_first=True)
        self.out = nn.Linear(width, vocab)

    def forward(self, tokens, state):
        features, state = self.lstm(self.embed(tokens), state)  #: blame
        return self.out(features), state


def repackage(state):
    hidden, cell = state
    return hidden.detach(), cell  #: broken blame
    #+ return hidden.detach(), cell.detach()


text = torch.randint(0, 12, (4, 49))
model = CharModel()
optimizer = torch.optim.RMSprop(model.parameters(), lr=3e-3)
state = (torch.zeros(2, 4, 16), torch.zeros(2, 4, 16))
for start in range(0, 48, 6):
    state = repackage(state)  #: blame
    logits, state = model(text[:, start:start + 6], state)  #: blame
    loss = F.cross_entropy(logits.transpose(1, 2), text[:, start + 1:start + 7])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
