"""The hidden state is detached between chunks on purpose. The learned initial state therefore gets a gradient only
on the first chunk of each epoch and has grad None on the others.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class CharModel(nn.Module):
    def __init__(self, vocab=12, width=16):
        super().__init__()
        self.embed = nn.Embedding(vocab, 8)
        self.lstm = nn.LSTM(8, width, batch_first=True)
        self.start = nn.Parameter(torch.zeros(2, 1, 1, width))
        self.head = nn.Linear(width, vocab)

    def initial_state(self, batch):
        return tuple(part.repeat(1, batch, 1) for part in self.start)

    def forward(self, tokens, state):
        output, state = self.lstm(self.embed(tokens), state)
        return self.head(output), state


text = (torch.randint(0, 12, (4, 1)) + torch.arange(49)) % 12
model = CharModel()
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)

for epoch in range(2):
    state = model.initial_state(len(text))
    for offset in range(0, 48, 6):
        logits, state = model(text[:, offset : offset + 6], state)
        loss = F.cross_entropy(logits.transpose(1, 2), text[:, offset + 1 : offset + 7])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        state = tuple(part.detach() for part in state)

print(f"final {loss.item():.6f}")
