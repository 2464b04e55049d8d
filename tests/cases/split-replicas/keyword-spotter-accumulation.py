"""The window test for no_sync is off by one: the first micro-batch of each window is synchronised and the last is
not, so every update uses gradients that differ between the ranks.

Repair: Synchronise on the micro-batch that the update follows: (index + 1) % window == 0.

names = ["model", "net"]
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

WORDS = 6


def clips(words, generator):
    time = torch.linspace(0, 1, 32)
    tone = torch.sin(6.28 * (words[:, None] + 1) * time)
    return (tone + 0.4 * torch.randn(tone.shape, generator=generator)).unsqueeze(1), words


class Trainer:
    def __init__(self, net, window):
        self.model = nn.parallel.DistributedDataParallel(net)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.8)
        self.window = window

    def communication(self, index):
        if index % self.window == 0:  #: broken blame
        #+ if (index + 1) % self.window == 0:
            return contextlib.nullcontext()
        return self.model.no_sync()  #: blame

    def run_epoch(self, batches):
        for index, (audio, word) in enumerate(batches):
            with self.communication(index):  #: blame
                loss = F.cross_entropy(self.model(audio), word) / self.window  #: blame
                loss.backward()  #: blame
            if (index + 1) % self.window == 0:  #: blame
                self.optimizer.step()
                self.optimizer.zero_grad()


def worker(rank, rendezvous):
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv1d(1, 4, 5, stride=3), nn.ReLU(), nn.Flatten(), nn.Linear(40, WORDS))
    trainer = Trainer(net, window=4)
    generator = torch.Generator().manual_seed(10 + rank)
    shard = [clips(torch.randint(3, (8,), generator=generator) + 3 * rank, generator) for _ in range(16)]
    for _ in range(4):
        trainer.run_epoch(shard)
    if rank == 0:
        audio, word = clips(torch.arange(96) % WORDS, generator)
        with torch.no_grad():
            print(f"final {F.cross_entropy(net(audio), word).item():.6f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(worker, args=(f"file://{folder}/store",), nprocs=2)
