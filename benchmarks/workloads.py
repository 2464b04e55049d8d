"""The training loops that the speed and memory benchmarks run."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import zoo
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


class Experts(nn.Module):
    """5,000 weights. Each step uses 8 of the 125 experts in each of 10 layers."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)) for _ in range(125))
            for _ in range(10)
        )

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = x + sum(layer[chosen](x) for chosen in torch.randperm(125)[:8].tolist()) / 8
        return x


def _training(model: nn.Module, loss: Callable[[], Tensor]) -> Step:
    # A tiny rate keeps the work the same throughout; a converged model is slowed by denormal numbers.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-7)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def _classifier(make_model: Callable[[], nn.Module], make_batch: Callable[[], Tensor], device: str) -> Step:
    model, batch = make_model().to(device), make_batch().to(device)
    labels = torch.randint(4, (len(batch),), device=device)
    return _training(model, lambda: F.cross_entropy(model(batch), labels))


def _from_transformers(name: str, make_batch: Callable[[], zoo.Batch], config: dict[str, Any], device: str) -> Step:
    model = zoo.from_config(name, **config).to(device).train()
    batch = {key: value.to(device) for key, value in make_batch().items()}
    return _training(model, lambda: model(**batch).loss)


def _inference(device: str) -> Step:
    """An RL actor, which never trains. A step is 100 calls of its policy."""
    policy = _mlp().to(device)

    @torch.no_grad()
    def step() -> None:
        for _ in range(100):
            policy(torch.randn(16, device=device)).clamp(-1, 1).tolist()

    return step


WORKLOADS: dict[str, Callable[[str], Step]] = {
    "transformer": partial(_classifier, Transformer, lambda: torch.randint(256, (8, 64))),
    "cnn": partial(_classifier, _cnn, lambda: torch.randn(16, 3, 32, 32)),
    "mlp": partial(_classifier, _mlp, lambda: torch.randn(16, 16)),
    "rnn": partial(_classifier, HandWrittenRNN, lambda: torch.randn(16, 20, 8)),
    "gpt2": partial(_from_transformers, "GPT2LMHeadModel", zoo.text_batch, {**zoo.TEXT, "use_cache": False}),
    "llama": partial(_from_transformers, "LlamaForCausalLM", zoo.text_batch, zoo.DECODER),
    "vit": partial(_from_transformers, "ViTForImageClassification", zoo.image_batch, {**zoo.VISION, "num_labels": 3}),
    "experts": partial(_classifier, Experts, lambda: torch.randn(4, 8)),
    "inference": _inference,
}


def make_step(name: str, device: str = "cpu") -> Step:
    torch.manual_seed(0)
    return WORKLOADS[name](device)
