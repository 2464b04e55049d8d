"""canvas and ink both carry their graphs across optimizer updates, and the window loss is the only term that
follows them back. retain_graph=True keeps the old graph, whose weights optimizer.step() has changed.

Repair: Detach both canvas and ink after each update and drop retain_graph=True.

error = "modified by an inplace operation"
names = ["canvas", "ink"]
"""

import torch
from torch import nn

torch.manual_seed(0)
SIZE, STROKES, UPDATE_EVERY = 8, 9, 3


class Painter(nn.Module):
    def __init__(self):
        super().__init__()
        self.look = nn.Sequential(nn.Conv2d(6, 4, 3, 2, 1), nn.LeakyReLU(0.2, inplace=True), nn.Flatten())
        self.decide = nn.Linear(4 * 4 * 4, 3 + SIZE * SIZE)

    def forward(self, canvas, target):
        action = torch.sigmoid(self.decide(self.look(torch.cat([canvas, target], dim=1))))
        return action[:, :3, None, None], action[:, 3:].view(-1, 1, SIZE, SIZE)


def sample_windows(count):
    windows = torch.zeros(count, 1, SIZE, SIZE)
    for window, (top, left) in zip(windows, torch.randint(0, SIZE - 3, (count, 2)).tolist()):
        window[:, top:top + 4, left:left + 4] = 1
    return windows


def worst_window_loss(canvas, ink, target, windows):
    error = (canvas - target).square() + 0.01 * ink
    per_window = (error[:, None] * windows).sum(dim=(2, 3, 4)) / windows.sum(dim=(1, 2, 3))
    return per_window.topk(2, dim=1).values.mean()


painter = Painter()
optimizer = torch.optim.Adam(painter.parameters(), lr=1e-2)

for picture in range(2):
    target = torch.rand(2, 3, SIZE, SIZE)
    canvas = torch.zeros_like(target)
    ink = torch.zeros(2, 1, SIZE, SIZE)
    windows = sample_windows(4)
    pending = []
    for t in range(1, STROKES + 1):
        colour, opacity = painter(canvas.detach(), target)
        canvas = canvas * (1 - opacity) + colour * opacity  #: blame
        ink = ink + opacity  #: blame
        stroke_loss = (opacity * (colour - target).square()).mean()
        pending.append(stroke_loss + worst_window_loss(canvas, ink, target, windows))
        if t % UPDATE_EVERY == 0:
            loss = torch.stack(pending).mean()
            optimizer.zero_grad()
            loss.backward(retain_graph=True)  #: broken
            #+ loss.backward()
            optimizer.step()
            pending.clear()
            #+ canvas, ink = canvas.detach(), ink.detach()
            windows = sample_windows(4)

print(f"final {loss.item():.6f}")
