"""After each update a probe batch is scored with recording on and the scores are kept. No backward ever frees those
graphs, so they pile up with their activations.

Repair: Score under torch.no_grad().

names = ["self.scores", "scores", "score"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class DriftMonitor:
    def __init__(self, model, probe):
        self.model = model
        self.probe = probe
        self.scores = []

    def on_step_end(self):
        self.model.eval()
        score = (self.model(self.probe) - self.probe).square().mean(1)  #: broken blame
        #+ with torch.no_grad():
            #+ score = (self.model(self.probe) - self.probe).square().mean(1)
        self.scores.append(score)  #: blame
        self.model.train()

    def threshold(self):
        return torch.cat(self.scores[-10:]).quantile(0.95).item()


def fit(model, batches, callbacks):
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for spectra in batches:
        loss = F.mse_loss(model(spectra), spectra)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for callback in callbacks:
            callback.on_step_end()
    return loss.item()


torch.manual_seed(40)
harmonics = torch.randn(4, 32) / 2
autoencoder = nn.Sequential(nn.Linear(32, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4), nn.Linear(4, 32))
monitor = DriftMonitor(autoencoder, torch.randn(64, 4) @ harmonics)
last = fit(autoencoder, (torch.randn(16, 4) @ harmonics for _ in range(40)), [monitor])
print(f"alarm threshold {monitor.threshold():.4f}")
print(f"final {last:.6f}")
