"""Each of two ranks takes the mean loss on its contiguous half of the batch, and DDP averages the gradients."""
import os  #+
import tempfile  #+
#+
import numpy as np
import torch
from torch import nn
from torch import distributed as dist  #+


class Cellar(nn.Module):
    def __init__(self):
        super().__init__()
        self.air = nn.Linear(7, 18)
        self.rind = nn.PReLU()
        self.weeks = nn.Linear(18, 1)

    def forward(self, x):
        return self.weeks(self.rind(self.air(x))).flatten()


def shelves():
    logs = np.random.default_rng(9).normal(size=(5, 24, 7)).astype(np.float32)
    return zip(torch.from_numpy(logs), torch.from_numpy(np.abs(logs).mean(2)))


#- torch.manual_seed(9)
#- model = Cellar()
#- opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
#- for air, weeks in shelves():
    #- loss = nn.functional.mse_loss(model(air), weeks)
    #- opt.zero_grad()
    #- loss.backward()
    #- opt.step()
#- print("final", loss.item())
def ripen(rank, address):  #+
    dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2)  #+
    torch.manual_seed(9)  #+
    model = nn.parallel.DistributedDataParallel(Cellar())  #+
    opt = torch.optim.AdamW(model.parameters(), lr=5e-3)  #+
    mine = slice(12 * rank, 12 * rank + 12)  #+
    for air, weeks in shelves():  #+
        loss = nn.functional.mse_loss(model(air[mine]), weeks[mine])  #+
        opt.zero_grad()  #+
        loss.backward()  #+
        opt.step()  #+
    both = loss.detach().clone()  #+
    dist.all_reduce(both)  #+
    if rank == 0:  #+
        print("final", both.item() / 2, flush=True)  #+
    dist.barrier()  #+
    dist.destroy_process_group()  #+
#+
#+
if __name__ == "__main__":  #+
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"  #+
    with tempfile.TemporaryDirectory() as scratch:  #+
        torch.multiprocessing.spawn(ripen, args=(f"file://{scratch}/store",), nprocs=2)  #+
