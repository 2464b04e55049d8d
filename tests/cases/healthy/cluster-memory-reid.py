"""Cluster Contrast. The custom backward computes the exact input gradient from the memory as it was in the forward
pass, and only then moves the centroids, which are a buffer and not trained by gradient.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)


class ClusterMemory(torch.autograd.Function):
    @staticmethod
    def forward(ctx, inputs, targets, features, momentum):
        ctx.features, ctx.momentum = features, momentum
        ctx.save_for_backward(inputs, targets)
        return inputs.mm(ctx.features.t())

    @staticmethod
    def backward(ctx, grad_outputs):
        inputs, targets = ctx.saved_tensors
        grad_inputs = grad_outputs.mm(ctx.features) if ctx.needs_input_grad[0] else None
        for x, y in zip(inputs, targets):
            ctx.features[y] = ctx.momentum * ctx.features[y] + (1.0 - ctx.momentum) * x
            ctx.features[y] /= ctx.features[y].norm()
        return grad_inputs, None, None, None


model = nn.Sequential(nn.Linear(10, 8), nn.BatchNorm1d(8))
model[1].bias.requires_grad_(False)
optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=1e-2)
labels = torch.arange(60) % 5
images = torch.randn(5, 10)[labels] + torch.randn(60, 10)

for epoch in range(4):
    with torch.no_grad():
        features = F.normalize(model.eval()(images))
        memory = F.normalize(torch.zeros(5, 8).index_add_(0, labels, features))
    model.train()
    for index in torch.randperm(60).split(12):
        outputs = ClusterMemory.apply(F.normalize(model(images[index])), labels[index], memory, 0.2)
        outputs /= 0.1
        loss = F.cross_entropy(outputs, labels[index])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"final {loss.item():.6f}")
