"""Forward hooks append activations to lists that are never emptied, so the second batch's feature loss also
contains the first batch's student activations.

Repair: Clear both lists before each forward pass.

error = "Trying to backward through the graph a second time"
names = ["student_maps", "store", "output", "mine"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(15)


def make_net():
    return nn.Sequential(nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 10), nn.Tanh(), nn.Linear(10, 3))


def tap(net):
    store = []

    def hook(module, inputs, output):
        store.append(output)  #: blame

    for layer in net:
        if isinstance(layer, nn.Tanh):
            layer.register_forward_hook(hook)
    return store


teacher, student = make_net().eval(), make_net()
teacher_maps, student_maps = tap(teacher), tap(student)
optimizer = torch.optim.Adam(student.parameters(), lr=1e-2)


def distill(x):
    #+ teacher_maps.clear()
    #+ student_maps.clear()
    with torch.no_grad():
        soft = teacher(x).softmax(1)
    loss = F.cross_entropy(student(x), soft)
    for mine, theirs in zip(student_maps, teacher_maps):  #: blame
        loss = loss + 0.5 * F.mse_loss(mine, theirs)  #: blame
    return loss


for x in torch.randn(8, 12, 6):
    optimizer.zero_grad()
    loss = distill(x)
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
