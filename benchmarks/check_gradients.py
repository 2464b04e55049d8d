"""What `check_gradients` costs on correct models of about a million parameters, in training steps.

Steps and checks alternate, so that both meet the same load; each figure is the best of its rounds.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

import gradblame


def transformer() -> tuple[nn.Module, Tensor]:
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 5)
    return nn.Sequential(nn.Embedding(256, 128), encoder, nn.Linear(128, 256)), torch.randint(256, (8, 64))


def cnn() -> tuple[nn.Module, Tensor]:
    layers: list[nn.Module] = []
    for before, after in zip((3, 64, 128, 256), (64, 128, 256, 256), strict=True):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 10)), torch.randn(16, 3, 32, 32)


def mlp() -> tuple[nn.Module, Tensor]:
    layers = [nn.Linear(784, 700), nn.ReLU(), nn.Dropout(0.1), nn.Linear(700, 700), nn.ReLU(), nn.Linear(700, 10)]
    return nn.Sequential(*layers), torch.randn(128, 784)


def lstm() -> tuple[nn.Module, Tensor]:
    return nn.LSTM(256, 256, 2), torch.randn(32, 16, 256)


def seconds(action: Callable[[], None]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def measure(build: Callable[[], tuple[nn.Module, Tensor]], rounds: int) -> str:
    torch.manual_seed(0)
    model, batch = build()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

    def step() -> None:
        optimizer.zero_grad()
        output = model(batch)
        (output[0] if isinstance(output, tuple) else output).square().mean().backward()
        optimizer.step()

    def check() -> None:
        result = gradblame.check_gradients(model, (batch,))
        assert result.ok, result

    steps, checks = zip(*((seconds(step), seconds(check)) for _ in range(rounds)), strict=True)
    size = sum(each.numel() for each in model.parameters())
    step_time, check_time = min(steps), min(checks)
    cells = [build.__name__, f"{size:,}", f"{step_time * 1e3:.0f}", f"{check_time * 1e3:.0f}"]
    return f"| {' | '.join(cells)} | {check_time / step_time:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    print("| model | parameters | step (ms) | check (ms) | check, in steps |\n| --- | --- | --- | --- | --- |")
    for build in (transformer, cnn, mlp, lstm):
        print(measure(build, rounds), flush=True)


if __name__ == "__main__":
    main()
