"""Hooks on DistributedDataParallel and on the collectives that a program calls itself. None adds a collective."""

from __future__ import annotations

import inspect
import sys
import zlib
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from gradblame.compat.patches import Patches
from gradblame.compat.wrapping import wrap
from gradblame.source.sites import frames_from

# Every collective ends in a method of a process group. Each has its public name and the argument that it sends.
_COLLECTIVES = {
    "allreduce": ("all_reduce", 0),
    "allreduce_coalesced": ("all_reduce", 0),
    "reduce": ("reduce", 0),
    "broadcast": ("broadcast", 0),
    "allgather": ("all_gather", 1),
    "_allgather_base": ("all_gather", 1),
    "all_gather_single": ("all_gather", 1),
    "gather": ("gather", 1),
    "gather_single": ("gather", 1),
    "send": ("send", 0),
    "recv": ("recv", 0),
}


class ReplicationObserver(Protocol):
    def wrapping(self, wrapper: DistributedDataParallel, averaged: list[torch.Tensor]) -> None: ...

    def forward_starting(self, wrapper: DistributedDataParallel) -> None: ...

    def no_sync_called(self, wrapper: DistributedDataParallel) -> None: ...

    def reducer_armed(self, reducer: object) -> None: ...

    def exchanging(self, operation: str, group: Any, tensors: object) -> None: ...


def watch_replication(patches: Patches, observer: ReplicationObserver, guarded: Callable[..., object]) -> None:
    if not dist.is_available():
        return

    def before(owner: type, name: str, notice: Callable[..., None], count: int) -> None:
        """`notice` gets the method's first `count` arguments."""
        if hasattr(owner, name):
            wrap(patches, owner, name, before=lambda args: len(args) >= count and guarded(notice, *args[:count]))

    before(DistributedDataParallel, "_ddp_init_helper", observer.wrapping, 2)
    before(DistributedDataParallel, "_pre_forward", observer.forward_starting, 1)
    before(DistributedDataParallel, "no_sync", observer.no_sync_called, 1)
    before(torch._C._distributed_c10d.Reducer, "prepare_for_backward", observer.reducer_armed, 1)
    for name, (operation, sent) in _COLLECTIVES.items():

        def exchanging(group: Any, *args: object, operation: str = operation) -> None:
            observer.exchanging(operation, group, args[-1])

        before(dist.ProcessGroup, name, exchanging, sent + 2)


def membership() -> tuple[str, int, int] | None:
    """The job, this process's rank and the number of ranks, if there are several."""
    if not (dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
        return None
    store: Any = dist.distributed_c10d._get_default_store()
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    meeting_place = getattr(store, "port", None) or getattr(store, "path", "")
    return f"{zlib.crc32(ascii(meeting_place).encode()):08x}", dist.get_rank(), dist.get_world_size()


def ranks_of(group: Any) -> list[int]:
    """Empty for a group that torch.distributed did not make."""
    return list(dist.distributed_c10d._world.pg_group_ranks.get(group, ()))


def is_comparable(wrapper: DistributedDataParallel) -> bool:
    """Under `Join`, ranks count different updates; with the Python reducer, Dynamo swallows the forward pass."""
    joins = getattr(getattr(wrapper, "_join_config", None), "enable", False)
    return not (joins or getattr(wrapper, "_use_python_reducer", False))


def ignored_by(wrapper: DistributedDataParallel) -> list[torch.Tensor]:
    names = wrapper.parameters_to_ignore
    return [param for name, param in wrapper.module.named_parameters() if name in names]


def is_shard(param: torch.Tensor) -> bool:
    """FSDP's flat parameters and the views of them. A `DTensor` is known by its type."""
    return bool(getattr(param, "_fsdp_flattened", False) or getattr(param, "_is_flat_param", False))


def watch_untraced_collectives(patches: Patches, notice: Callable[[Any, dict[str, Any], FrameType], object]) -> None:
    """Older releases, such as 2.6, show no collective to a function mode. `notice` gets one, its arguments and caller.

    Each of them first asks whether this rank is in the group, so that is where they are seen.
    """
    if not dist.is_available() or hasattr(dist.distributed_c10d, "handle_torch_function"):
        return
    members = vars(dist.distributed_c10d)

    def before(_: object) -> None:
        frame = next((each for each in frames_from(sys._getframe()) if each.f_globals is members), None)
        if frame and frame.f_back and inspect.isfunction(function := members.get(frame.f_code.co_name)):
            names = inspect.signature(function).parameters
            notice(function, {name: frame.f_locals.get(name) for name in names}, frame.f_back)

    wrap(patches, dist.distributed_c10d, "_rank_not_in_group", before=before)


def in_place_exchange(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[torch.Tensor], list[torch.Tensor], float] | None:
    """For a collective such as `all_gather(outs, x)`: what this rank sends, what is filled, and how often it counts.

    After a sum over 4 ranks, each of their 4 losses depends on this rank's tensor.
    """
    if getattr(function, "__module__", None) != "torch.distributed.distributed_c10d" or "send" in function.__name__:
        return None
    given = inspect.signature(function).bind(*args, **kwargs)
    given.apply_defaults()
    lists = [each if isinstance(each, list) else [each] for each in given.arguments.values()]
    tensors = [each for each in lists if each and isinstance(each[0], torch.Tensor)]
    if not tensors:
        return None
    is_sum = function.__name__ == "all_reduce" and given.arguments["op"] == dist.ReduceOp.SUM
    sent, filled = (tensors[0], tensors[-1]) if function.__name__ == "gather" else (tensors[-1], tensors[0])
    return sent, filled, dist.get_world_size(given.arguments["group"]) if is_sum else 1
