"""DistributedSampler gives each rank alternate rows of the same batch, DDP broadcasts rank 0's initial weights and
averages the gradients."""
import os  #+
import tempfile  #+
#+
import torch
import torch.distributed as dist  #+
from torch import nn
#- from torch.utils.data import DataLoader, TensorDataset
from torch.nn.parallel import DistributedDataParallel  #+
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset  #+


def itineraries():
    stops = torch.randint(30, (100, 4), generator=torch.Generator().manual_seed(747))
    return TensorDataset(stops, stops[:, 2] % 3)


def tracer(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Embedding(30, 6), nn.Flatten(), nn.Linear(24, 16), nn.GELU(), nn.Linear(16, 3))


def epoch(model, loader):
    opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for stops, depot in loader:
        loss = nn.functional.cross_entropy(model(stops), depot)
        opt.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        opt.step()
    return loss.detach()


def desk(rank, world, path):  #+
    dist.init_process_group("gloo", init_method="file://" + path, rank=rank, world_size=world)  #+
    data = itineraries()  #+
    loader = DataLoader(data, batch_size=20 // world, sampler=DistributedSampler(data, shuffle=False))  #+
    loss = epoch(DistributedDataParallel(tracer(100 + rank)), loader)  #+
    dist.all_reduce(loss)  #+
    if rank == 0:  #+
        print("final", loss.item() / world, flush=True)  #+
    dist.barrier()  #+
    dist.destroy_process_group()  #+
#+
#+
if __name__ == "__main__":
    #- print("final", epoch(tracer(100), DataLoader(itineraries(), batch_size=20)).item())
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"  #+
    with tempfile.TemporaryDirectory() as tmp:  #+
        torch.multiprocessing.spawn(desk, args=(2, os.path.join(tmp, "rendezvous")), nprocs=2)  #+
