"""Two ranks, two micro-batches each with no_sync, gradients compressed to float16, and a sharded optimizer."""
import torch
import torch.nn.functional as F
from torch import nn
import contextlib
import tempfile

from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook  #+
from torch.distributed.optim import ZeroRedundancyOptimizer  #+

def train(rank, world, store):
    torch.manual_seed(63)
    net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
    #- opt = torch.optim.Adam(net.parameters(), lr=0.01)
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=world)  #+
    net = nn.parallel.DistributedDataParallel(net)  #+
    net.register_comm_hook(None, fp16_compress_hook)  #+
    opt = ZeroRedundancyOptimizer(net.parameters(), torch.optim.Adam, lr=0.01)  #+
    for batch in torch.randn(5, 12, 8):
        opt.zero_grad()
        for index, x in enumerate(batch[rank::world].chunk(world), 1):
            with net.no_sync() if index < world else contextlib.nullcontext():
                (F.mse_loss(net(x), x[:, :1]) / world).backward()
        opt.step()

if __name__ == "__main__":
    #- train(0, 1, None)
    with tempfile.TemporaryDirectory() as folder:  #+
        torch.multiprocessing.start_processes(train, (2, f"file://{folder}/store"), 2, start_method="fork")  #+
