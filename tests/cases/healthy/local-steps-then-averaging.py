"""Local SGD. The model is wrapped in DDP only for the first, synchronous steps; after that the ranks update under
no_sync on purpose, drift apart for five steps, and average their weights. They end equal.

own_process = true
"""

import contextlib
import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn as nn
import torch.nn.functional as F

TOGETHER, PERIOD, STEPS = 10, 5, 40


@torch.no_grad()
def average_weights(module):
    for p in module.parameters():
        dist.all_reduce(p)
        p /= dist.get_world_size()


def worker(rank, rendezvous):
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    torch.manual_seed(rank)
    net = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for step in range(1, STEPS + 1):
        x = torch.randn(32, 4)
        with model.no_sync() if step > TOGETHER else contextlib.nullcontext():
            loss = F.cross_entropy(model(x), (x[:, 0] + x[:, 1] > 0).long())
            optimizer.zero_grad()
            loss.backward()
        optimizer.step()
        if step > TOGETHER and step % PERIOD == 0:
            average_weights(net)
    if rank == 0:
        print(f"final {loss.item():.6f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(worker, args=(f"file://{folder}/store",), nprocs=2)
