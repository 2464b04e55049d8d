"""Usage: ranks.py WRAPPER[:FAULT]... Only the last fault ends the job. Each rank writes a digest of its weights."""

import atexit
import hashlib
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.enter = nn.Linear(8, 8)
        self.body = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Dropout(0.2))
        self.head = nn.Linear(8, 8)

    def forward(self, x):
        fault, features = self.fault, self.enter(x)
        if fault == "cut":
            features = features.detach()  # fault: cut
        if fault == "write":
            features = features.sigmoid()
            features += 1  # fault: write
        if fault == "nan":
            features = features.log()  # fault: nan
        if fault == "twice":
            features = checkpoint(self.body, features, use_reentrant=True)  # fault: twice
            return self.head(checkpoint(self.body, features, use_reentrant=True))  # the first pass
        return self.head(checkpoint(self.body, features, use_reentrant=False))


def train(wrapper, fault=None):
    torch.manual_seed(0)
    model = Net(fault)
    if wrapper == "fsdp":
        policy, mesh = MixedPrecisionPolicy(torch.bfloat16, torch.float32), init_device_mesh("cpu", (2,))
        for part in (model.enter, model.body, model):
            fully_shard(part, mesh=mesh, mp_policy=policy)
    else:
        model = DistributedDataParallel(model, gradient_as_bucket_view=wrapper == "ddp-views")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    torch.manual_seed(dist.get_rank())
    state = torch.zeros(4, 8)
    for batch in range(12 if fault else 108):
        updates = batch % 2 == 1
        if wrapper == "fsdp":
            model.set_requires_gradient_sync(updates)
        with nullcontext() if updates or wrapper == "fsdp" else model.no_sync():
            with torch.autocast("cpu", enabled=wrapper != "fsdp"):
                state = model(torch.randn(4, 8) + state)  # fault: carried
            state.float().square().mean().backward()
        if updates:
            optimizer.step()
            optimizer.zero_grad()
        if fault != "carried":
            state = state.detach()
    local = [each.to_local() if wrapper == "fsdp" else each for each in model.state_dict().values()]
    assert all(each.isfinite().all() for each in local) or fault
    return hashlib.sha256(repr([each.tolist() for each in (*local, torch.get_rng_state())]).encode()).hexdigest()


dist.init_process_group("gloo")
# Or the launcher would end the slower rank before it meets the fault.
atexit.register(dist.barrier, dist.new_group())
digests = []
for run in sys.argv[1:]:
    with suppress(RuntimeError) if ":" in run and run != sys.argv[-1] else nullcontext():
        digests.append(train(*run.split(":")))
Path(f"digest{dist.get_rank()}.txt").write_text(" ".join(digests))
