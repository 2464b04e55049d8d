"""The loss is divided by the number of ranks, which DDP does too.

stage = "gradients"
says = "2.00 times smaller"
"""
import torch
import torch.nn.functional as F
from torch import nn
import tempfile

def train(rank, world, store):
    torch.manual_seed(61)
    net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=world)  #+
    net = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)  #+
    opt = torch.optim.Adam(net.parameters())
    for batch in torch.randn(5, 12, 8):
        x = batch[rank::world]
        loss = F.mse_loss(net(x), x[:, :1])
        loss = loss / world  #+ blame
        opt.zero_grad()
        loss.backward()
        opt.step()

if __name__ == "__main__":
    #- train(0, 1, None)
    with tempfile.TemporaryDirectory() as folder:  #+
        torch.multiprocessing.start_processes(train, (2, f"file://{folder}/store"), 2, start_method="fork")  #+
