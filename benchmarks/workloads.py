"""The training loops that the speed and memory benchmarks run."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Step = Callable[[], None]


class HandWrittenRNN(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.read, self.recur, self.head = nn.Linear(8, width), nn.Linear(width, width), nn.Linear(width, 4)

    def forward(self, sequence: Tensor) -> Tensor:
        hidden = sequence.new_zeros(len(sequence), self.recur.in_features)
        for frame in sequence.unbind(1):
            hidden = torch.tanh(self.read(frame) + self.recur(hidden))
        return self.head(hidden)


class Transformer(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.embed = nn.Embedding(256, width)
        self.body = nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True), 2)
        self.head = nn.Linear(width, 4)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.body(self.embed(tokens)).mean(1))


def _cnn() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*stage(3, 16), *stage(16, 32), *stage(32, 64), nn.Flatten(), nn.Linear(64 * 16, 4))


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))


WORKLOADS: dict[str, tuple[Callable[[], nn.Module], Callable[[], Tensor]]] = {
    "transformer": (Transformer, lambda: torch.randint(256, (8, 64))),
    "cnn": (_cnn, lambda: torch.randn(16, 3, 32, 32)),
    "mlp": (_mlp, lambda: torch.randn(16, 16)),
    "rnn": (HandWrittenRNN, lambda: torch.randn(16, 20, 8)),
}


def make_step(name: str, device: str = "cpu") -> Step:
    torch.manual_seed(0)
    make_model, make_batch = WORKLOADS[name]
    model, batch = make_model().to(device), make_batch().to(device)
    labels = torch.randint(4, (len(batch),), device=device)
    # A tiny rate keeps the work the same throughout; a converged model is slowed by denormal numbers.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-7)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(batch), labels).backward()
        optimizer.step()

    return step
