import torch
import torch.nn.functional as F

torch.manual_seed(42)
weights = [(torch.randn(6, 6) * 0.4).requires_grad_() for _ in range(3)]


def exit_losses(x, y):
    losses = []
    for weight in weights:
        x = torch.tanh(x @ weight)
        losses.append(F.cross_entropy(x[:, :2], y))
    return losses


def descend(rate=0.1):
    with torch.no_grad():
        for weight in weights:
            if weight.grad is not None:
                weight -= rate * weight.grad
                weight.grad = None


for x in torch.randn(6, 12, 6):
    losses = exit_losses(x, (x[:, 0] > 0).long())
    for loss in reversed(losses):
        loss.backward(retain_graph=True)
        descend()
print(f"final {losses[-1].item():.6f}")
