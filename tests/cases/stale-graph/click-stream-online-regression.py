"""The window's summed loss is never reset, and retain_graph=True keeps the old graphs. They saved no weights, so
nothing raises, and every update re-applies the gradients of all earlier windows, taken at old weights.

Repair: Reset the sum after each update and drop retain_graph=True.

names = ["window", "window_loss"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

FEATURES, WINDOW = 12, 3


def impressions(count, appeal):
    for _ in range(count):
        context = (torch.rand(8, FEATURES) < 0.3).float()
        yield context, torch.bernoulli(torch.sigmoid(context @ appeal))


def learn_online(model, stream):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    window_loss = 0.0  #: blame
    for seen, (context, clicked) in enumerate(stream, start=1):
        loss = F.binary_cross_entropy_with_logits(model(context).squeeze(1), clicked)
        window_loss = window_loss + loss / WINDOW  #: blame
        if seen % WINDOW == 0:
            optimizer.zero_grad()
            window_loss.backward(retain_graph=True)  #: broken
            #+ window_loss.backward()
            optimizer.step()
            #+ window_loss = 0.0
    return loss.item()


torch.manual_seed(47)
model = nn.Linear(FEATURES, 1)
print(f"final {learn_online(model, impressions(24, torch.randn(FEATURES))):.6f}")
