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
    window_loss = 0.0
    for seen, (context, clicked) in enumerate(stream, start=1):
        loss = F.binary_cross_entropy_with_logits(model(context).squeeze(1), clicked)
        window_loss = window_loss + loss / WINDOW
        if seen % WINDOW == 0:
            optimizer.zero_grad()
            window_loss.backward(retain_graph=True)
            optimizer.step()
    return loss.item()


torch.manual_seed(47)
model = nn.Linear(FEATURES, 1)
print(f"final {learn_online(model, impressions(24, torch.randn(FEATURES))):.6f}")
