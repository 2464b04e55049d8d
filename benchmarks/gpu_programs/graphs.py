"""A correct program: a whole step in a CUDA graph, or with `compiled`, under `reduce-overhead`."""

import sys

import torch
from torch import nn

model = nn.Sequential(nn.Linear(16, 16), nn.Dropout(0.1), nn.ReLU(), nn.Linear(16, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters(), capturable=True)
batch, outputs = torch.randn(8, 16, device="cuda"), []
forward = torch.compile(model, mode="reduce-overhead") if "compiled" in sys.argv else model


def step():
    optimizer.zero_grad()
    output = forward(batch)
    output.square().mean().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    outputs[:] = [*outputs[-2:], output.detach()]


with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(12 if "compiled" in sys.argv else 3):
        step()
torch.cuda.synchronize()
if "compiled" not in sys.argv:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for _ in range(100):
        graph.replay()
