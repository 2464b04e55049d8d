"""The attack's backward calls also add to the model's .grad, after it was cleared, so each update includes the
attack's gradients.

Repair: Take the attack's gradient with torch.autograd.grad.

names = ["model", "attack", "attack_loss"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

EPSILON, ALPHA = 0.1, 0.04


def attack(model, images, labels, iterations=3):
    delta = torch.zeros_like(images)
    for _ in range(iterations):
        delta.requires_grad_()
        attack_loss = F.cross_entropy(model(images + delta), labels)
        attack_loss.backward()  #: broken blame
        direction = delta.grad.sign()  #: broken
        #+ direction = torch.autograd.grad(attack_loss, delta)[0].sign()
        delta = (delta.detach() + ALPHA * direction).clamp(-EPSILON, EPSILON)
    return images + delta


def train_step(model, optimizer, images, labels):
    optimizer.zero_grad()  #: blame
    perturbed = attack(model, images, labels)
    loss = 0.5 * (F.cross_entropy(model(images), labels) + F.cross_entropy(model(perturbed), labels))
    loss.backward()
    optimizer.step()
    return loss.item()


torch.manual_seed(44)
signs = torch.rand(4, 3, 6, 6)
model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU(), nn.Flatten(), nn.Linear(80, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(8):
    labels = torch.randint(4, (12,))
    last = train_step(model, optimizer, signs[labels] + 0.1 * torch.randn(12, 3, 6, 6), labels)
print(f"final {last:.6f}")
