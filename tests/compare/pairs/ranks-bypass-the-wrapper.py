"""The model is called through `.module`, so DDP averages nothing.

stage = "gradients"
says = "the ranks apply different gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn
import tempfile

def train(rank, world, store):
    torch.manual_seed(60)
    net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=world)  #+
    net = nn.parallel.DistributedDataParallel(net)  #+
    opt = torch.optim.Adam(net.parameters())
    for batch in torch.randn(5, 12, 8):
        x = batch[rank::world]
        #- out = net(x)
        out = net.module(x)  #+ blame
        opt.zero_grad()
        F.mse_loss(out, x[:, :1]).backward()  #: blame
        opt.step()

if __name__ == "__main__":
    #- train(0, 1, None)
    with tempfile.TemporaryDirectory() as folder:  #+
        torch.multiprocessing.start_processes(train, (2, f"file://{folder}/store"), 2, start_method="fork")  #+
