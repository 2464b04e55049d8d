"""Memory Aware Synapses with a growing classifier. Importance passes read .grad and then discard it without a step,
anchors are detached copies, and a new optimizer is made whenever the head grows.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)

body, head = nn.Sequential(nn.Linear(6, 12), nn.ReLU()), nn.Linear(12, 2)
centres = 2 * torch.randn(6, 6)
omega = {n: torch.zeros_like(p) for n, p in body.named_parameters()}
anchor = {n: p.clone().detach() for n, p in body.named_parameters()}

for task in range(3):
    if task:
        wider = nn.Linear(12, head.out_features + 2)
        wider.weight.data[:-2] = head.weight.data
        wider.bias.data[:-2] = head.bias.data
        head = wider
    optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.05)
    for step in range(20):
        y = torch.randint(2 * task, 2 * task + 2, (12,))
        x = centres[y] + torch.randn(12, 6)
        logits = head(body(x))
        logits[:, : 2 * task] = -float("inf")
        loss = F.cross_entropy(logits, y)
        for n, p in body.named_parameters():
            loss += 0.5 * (omega[n] * (p - anchor[n]) ** 2).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    for sample in x:
        optimizer.zero_grad()
        head(body(sample)).norm().backward()
        for n, p in body.named_parameters():
            omega[n] += p.grad.abs() / len(x)
    anchor = {n: p.clone().detach() for n, p in body.named_parameters()}

print(f"final {loss.item():.6f}")
