"""The action head is wrapped in DDP but called through .module, so its gradients are never averaged and each rank
trains its own head. The encoder is still synchronised.

Repair: Call the wrapper, head(features), so that DDP's forward arms the reduction.

names = ["head", "planner", "ActionHead", "mlp"]
own_process = true
"""

import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel


class ActionHead(nn.Module):
    def __init__(self, width, joints):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, joints))

    def plan(self, features):
        return 2 * torch.tanh(self.mlp(features))

    def forward(self, features):
        return self.plan(features)


def demonstrations(count, side, generator):
    scene = torch.randn(count, 6, generator=generator)
    scene[:, 0] = scene[:, 0].abs() * side
    return scene, torch.stack([scene[:, 0].tanh(), scene[:, 1] * 0.5, (scene[:, 0] * scene[:, 2]).sin()], dim=1)


def worker(rank, rendezvous):
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    torch.manual_seed(3)
    encoder = DistributedDataParallel(nn.Sequential(nn.Linear(6, 24), nn.GELU()))
    head = DistributedDataParallel(ActionHead(24, 3))
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=1e-2)
    generator = torch.Generator().manual_seed(rank)
    for _ in range(40):
        scene, action = demonstrations(16, 1 - 2 * rank, generator)
        features = encoder(scene)
        predicted = head.module.plan(features)  #: broken blame
        #+ predicted = head(features)
        loss = F.l1_loss(predicted, action)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if rank == 0:
        scene, action = demonstrations(128, torch.tensor([1.0, -1.0]).repeat(64), generator)
        with torch.no_grad():
            print(f"final {F.l1_loss(head.module.plan(encoder.module(scene)), action).item():.6f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(worker, args=(f"file://{folder}/store",), nprocs=2)
