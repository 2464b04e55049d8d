"""Every step's output dictionary, loss tensor included, is kept for the end-of-run summary, and a needless
retain_graph=True keeps the saved activations of all those graphs alive as well.

Repair: Store the loss detached and drop retain_graph=True.

names = ["outputs", "self.outputs", "output", "loss"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class DepthTask(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ELU(inplace=True), nn.Conv2d(6, 1, 3, padding=1))

    def training_step(self, image, depth):
        estimate = F.softplus(self.net(image))
        smoothness = (estimate[..., 1:] - estimate[..., :-1]).abs().mean()
        loss = F.l1_loss(estimate, depth) + 0.01 * smoothness
        return {"loss": loss, "relative": ((estimate.detach() - depth).abs() / depth).mean()}


class Trainer:
    def __init__(self, task):
        self.task = task
        self.optimizer = torch.optim.Adam(task.parameters(), lr=1e-2)
        self.outputs = []

    def run_batch(self, batch):
        self.optimizer.zero_grad()
        output = self.task.training_step(*batch)
        output["loss"].backward(retain_graph=True)  #: broken blame
        #+ output["loss"].backward()
        self.optimizer.step()
        #+ output["loss"] = output["loss"].detach()
        self.outputs.append(output)  #: blame

    def fit(self, batches):
        for batch in batches:
            self.run_batch(batch)
        relative = torch.stack([output["relative"] for output in self.outputs]).mean()
        print(f"relative error {relative:.4f}")
        return self.outputs[-1]["loss"].item()


def scenes(count):
    for _ in range(count):
        image = torch.rand(4, 3, 8, 8)
        yield image, 1.0 + image.mean(dim=1, keepdim=True)


print(f"final {Trainer(DepthTask()).fit(scenes(30)):.6f}")
