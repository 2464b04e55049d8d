"""Two ranks compute losses through collectives. Each prints, for each way, the lines that it is warned of."""

import json
import linecache
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.nn import functional as differentiable

import gradblame


def gathered(features):
    parts = [torch.zeros_like(features) for _ in range(2)]
    dist.all_gather(parts, features)  # gather
    return parts


def as_it_comes(features):
    return torch.cat(gathered(features))


def put_back(features):
    parts = gathered(features)
    parts[dist.get_rank()] = features
    return torch.cat(parts)


def into_one(features):
    whole = features.new_zeros(8, 4)
    dist.all_gather_into_tensor(whole, features.detach())  # gather into one
    return whole


def put_back_into_one(features):
    whole = into_one(features)
    whole[4 * dist.get_rank() :][:4] = features
    return whole


def for_a_metric(features):
    as_it_comes(features).mean().item()
    return features.repeat(2, 1)


def as_constants(features):
    return as_it_comes(features).detach()


def centred(features):
    total = features.sum(0)
    dist.all_reduce(total)  # reduce
    return (features - total / 8).repeat(2, 1)


def with_a_backward(features):
    return torch.cat(differentiable.all_gather(features))


def alarms(way):
    left, right = nn.Linear(4, 4), nn.Linear(4, 4)
    with gradblame.watch() as watch:
        optimizer = torch.optim.SGD([*left.parameters(), *right.parameters()], 0.1)
        for batch in torch.randn(4, 4, 4):
            one, other, labels = left(batch), right(batch), torch.arange(4) + 4 * dist.get_rank()
            loss = F.cross_entropy(one @ way(other).T, labels) + F.cross_entropy(other @ way(one).T, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return blamed_labels(watch)


def summed(values):
    dist.all_reduce(values)  # sum
    return values


def global_ratio(out):
    sums = summed(torch.stack([out.square().sum(), out.abs().sum()]))
    return sums[0] / sums[1]


def global_mean(out):
    count = torch.tensor(out.numel())
    dist.all_reduce(count)
    return summed(out.square().sum()) / count


def ratio_times_the_ranks(out):
    return global_ratio(out) * dist.get_world_size()


def loss_summed_in_place(out):
    return summed(out.square().mean())


def loss_logged(out):
    loss = out.square().mean()
    (summed(loss.clone()) / 2).item()
    return loss


def divided_by_a_detached_sum(out):
    return out.square().sum() / summed(out.detach().abs().sum())


def ratio_with_a_backward(out):
    return differentiable.all_reduce(out.square().sum()) / differentiable.all_reduce(out.abs().sum())


def first_ranks_centre(out):
    centre = out.mean(0)
    dist.broadcast(centre, 0)  # broadcast
    return (out - centre).square().mean()


def rows_exchanged(out):
    received = torch.empty_like(out)
    dist.all_to_all_single(received, out)  # all to all
    return (out * received).mean()


def shards_added_up(out):
    """Tensor parallelism: the ranks have different weights, and no DDP."""
    return summed(out).tanh().mean()


def alarms_of_loss(way):
    with gradblame.watch() as watch:
        model = nn.Linear(4, 4) if way is shards_added_up else nn.parallel.DistributedDataParallel(nn.Linear(4, 4))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in torch.randn(4, 4, 4):
            optimizer.zero_grad()
            way(model(batch)).backward()
            optimizer.step()
    return blamed_labels(watch)


def blamed_labels(watch):
    blamed = [found.blame for found in watch.findings if found.severity != "note" and found.kind == "cut-gradient"]
    return [linecache.getline(place.file, place.line).strip().rpartition("# ")[2] for place in blamed]


dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=int(sys.argv[1]), world_size=2)
ways = (as_it_comes, put_back, into_one, put_back_into_one, for_a_metric, as_constants, centred, with_a_backward)
losses = [global_ratio, global_mean, ratio_times_the_ranks, loss_summed_in_place, loss_logged]
losses += [divided_by_a_detached_sum, ratio_with_a_backward, first_ranks_centre, rows_exchanged, shards_added_up]
results = {way.__name__: alarms(way) for way in ways} | {way.__name__: alarms_of_loss(way) for way in losses}
print(json.dumps(results))
dist.destroy_process_group()
