"""One clip is digital silence, so its features are constant over time and their variance is exactly zero. The
hand-written standard deviation is finite, but its derivative is not. (The report concerns torch.std, which has
since been patched; sqrt of var has not.)

Repair: Add an epsilon to the variance before the square root.

names = ["spread", "variance"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class StatisticsPooling(nn.Module):
    def forward(self, frames):
        variance = frames.var(dim=2)
        spread = torch.sqrt(variance)  #: broken blame
        #+ spread = torch.sqrt(variance + 1e-5)
        return torch.cat([frames.mean(dim=2), spread], dim=1)


class SpeakerNet(nn.Module):
    def __init__(self, speakers):
        super().__init__()
        self.frames = nn.Sequential(nn.Conv1d(5, 12, 3), nn.Tanh())
        self.pool = StatisticsPooling()
        self.classify = nn.Linear(24, speakers)

    def forward(self, clips):
        return self.classify(self.pool(self.frames(clips)))


class Trainer:
    def __init__(self, model):
        self.model = model
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def compute_loss(self, clips, speakers):
        return F.cross_entropy(self.model(clips), speakers)

    def train_batch(self, clips, speakers):
        self.optimizer.zero_grad()
        loss = self.compute_loss(clips, speakers)
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def fit(self, clips, speakers):
        for batch in zip(clips.split(8), speakers.split(8)):
            last = self.train_batch(*batch)
        return last


def load_corpus(count):
    speakers = torch.randint(0, 3, (count,))
    clips = torch.randn(3, 5, 1)[speakers] + torch.randn(count, 5, 20)
    recorded = torch.randint(10, 60, (count,))
    recorded[115] = 0
    clips *= torch.arange(20) < recorded.view(-1, 1, 1)
    return clips, speakers


torch.manual_seed(0)
print(f"final {Trainer(SpeakerNet(speakers=3)).fit(*load_corpus(160)):.6f}")
