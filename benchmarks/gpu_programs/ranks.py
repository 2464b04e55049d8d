"""A correct program under DistributedDataParallel and NCCL, with a DataLoader's workers."""

import torch
import torch.distributed as dist

dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).cuda())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(torch.randn(80, 4), batch_size=4, num_workers=2, pin_memory=True):
    optimizer.zero_grad()
    model(batch.cuda(non_blocking=True)).square().mean().backward()
    optimizer.step()
dist.destroy_process_group()
