"""Between chunks only the LSTM's hidden state is detached. The cell state keeps the previous chunk's graph.

Repair: Detach the cell state too.

error = "Trying to backward through the graph a second time"
names = ["state", "self.state", "c"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Detector(nn.Module):
    def __init__(self, bands=10, width=12):
        super().__init__()
        self.lstm = nn.LSTM(bands, width, batch_first=True)
        self.out = nn.Linear(width, 1)
        self.state = None

    def begin_recording(self):
        self.state = None

    def forward(self, frames):
        hidden, (h, c) = self.lstm(frames, self.state)  #: blame
        self.state = (h.detach(), c)  #: broken blame
        #+ self.state = (h.detach(), c.detach())
        return self.out(hidden).squeeze(-1)


def recordings(count):
    for _ in range(count):
        speech = (torch.rand(4, 6) > 0.5).float().repeat_interleave(5, dim=1)
        yield torch.randn(4, 30, 10) + speech.unsqueeze(-1), speech


def main():
    torch.manual_seed(3)
    model = Detector()
    optimizer = torch.optim.RMSprop(model.parameters(), lr=3e-3)
    for frames, speech in recordings(4):
        model.begin_recording()
        for chunk, labels in zip(frames.split(10, dim=1), speech.split(10, dim=1)):
            loss = F.binary_cross_entropy_with_logits(model(chunk), labels)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    print(f"final {loss.item():.6f}")


if __name__ == "__main__":
    main()
