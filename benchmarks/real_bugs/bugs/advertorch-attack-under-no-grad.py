"""The PGD attack needs the gradient of its loss, and is called from an evaluation function that turns gradients off.

Advice: Wrap the `perturb` call in `torch.enable_grad()`, or take `@torch.no_grad()` off the function.

report = "https://github.com/BorealisAI/advertorch/issues/79"
pins = ["advertorch==0.2.3"]
kinds = ["cut-gradient"]
error = "does not require grad and does not have a grad_fn"
"""

import sys

import torch
from torch import nn

from harness import stand_in

stand_in("torchvision", "scipy")
# Another attack imports this function, which PyTorch has since removed.
sys.modules["torch.autograd.gradcheck"].zero_gradients = None
from advertorch.attacks import LinfPGDAttack

torch.manual_seed(0)
model = nn.Sequential(nn.Flatten(), nn.Linear(36, 16), nn.ReLU(), nn.Linear(16, 3))
attack = LinfPGDAttack(model, eps=0.1, nb_iter=3)


@torch.no_grad()  #: blame
def robust_accuracy(images, labels):
    attacked = attack.perturb(images, labels)  #: blame
    return (model(attacked).argmax(1) == labels).float().mean().item()


optimizer = torch.optim.Adam(model.parameters())
images, labels = torch.rand(32, 1, 6, 6), torch.randint(3, (32,))
for _ in range(10):
    loss = nn.functional.cross_entropy(model(images[:24]), labels[:24])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

model.eval()
print(robust_accuracy(images[24:], labels[24:]))  #: blame
