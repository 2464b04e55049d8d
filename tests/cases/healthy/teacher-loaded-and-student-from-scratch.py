"""A loaded teacher labels the data once and is dropped. A student of the same shape is trained from the start."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
def build():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))


def labels_for(x, state):
    teacher = build()
    teacher.load_state_dict(state)
    with torch.no_grad():
        return teacher(x)


x = torch.randn(64, 8)
y, student = labels_for(x, build().state_dict()), build()
opt = torch.optim.SGD(student.parameters(), lr=0.1)
for step in range(5):
    loss = F.mse_loss(student(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
