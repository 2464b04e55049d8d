"""The loss goes through the scoreboard's __call__, which detaches on purpose because it keeps a history. The detach
is right; the call is wrong.

Repair: Call the formula directly. Removing the detach would make the history keep every graph.

error = "does not require grad"
"""

import torch
import torch.nn as nn


class Scoreboard:
    def __init__(self):
        self.history = []

    def __call__(self, guess, truth):
        self.history.append(self.formula(guess.detach(), truth))
        return self.history[-1]


class Overlap(Scoreboard):
    def formula(self, guess, truth):
        return 2 * (guess * truth).sum() / (guess.sum() + truth.sum())


def overlap_loss(guess, truth):
    return 1 - Overlap()(guess, truth)  #: broken blame
    #+ return 1 - Overlap().formula(guess, truth)


torch.manual_seed(18)
model, board = nn.Conv1d(1, 1, 3, padding=1), Overlap()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for step in range(10):
    pulse = torch.randn(4, 1, 12)
    guess, truth = model(pulse).sigmoid(), (pulse > 0).float()
    board(guess, truth)
    loss = overlap_loss(guess, truth)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
