"""Reads the arguments of a collective, such as `dist.all_gather`."""

from __future__ import annotations

from torch import Tensor, distributed

from gradblame.compat.collectives import ranks_of
from gradblame.compat.tensors import PLAIN_TYPES
from gradblame.recorder.calls import Call
from gradblame.source.sites import frames_from

# These write the result over their argument. The others take the result's tensor first, and then the one to send.
IN_PLACE = ("all_reduce", "reduce", "broadcast")
_GATHERS = ("all_gather", "all_gather_into_tensor", "all_gather_single", "all_to_all_single", "reduce_scatter_tensor")


def exchange_of(call: Call) -> tuple[Tensor, Tensor] | None:
    """The tensor that this rank sends, and the tensor that receives this rank's part of the result."""
    name, group = call.operation.name, call.kwargs.get("group")
    if name not in (*_GATHERS, *IN_PLACE) or len(call.args) < 1 + (name in _GATHERS):
        return None
    # DDP, FSDP and `torch.distributed.nn` handle the gradients of their own collectives.
    modules = (frame.f_globals.get("__name__", "") for frame in frames_from(call.frame))
    plumbing = ("torch.distributed.c10d_logger", "torch.distributed.distributed_c10d", "typing_extensions", "warnings")
    if next((module for module in modules if module not in plumbing), "").startswith("torch."):
        return None
    if (rank := distributed.get_rank(group)) < 0 or (name in IN_PLACE and distributed.get_world_size(group) == 1):
        return None
    sent, own = call.args[name in _GATHERS], call.args[0][rank] if name == "all_gather" else call.args[0]
    return (sent, own) if PLAIN_TYPES.issuperset(map(type, (sent, own))) else None


def ranks_in(call: Call) -> list[int]:
    return ranks_of(call.kwargs.get("group") or distributed.group.WORLD)


def is_sum(call: Call) -> bool:
    return "op" in call.kwargs and bool(call.kwargs["op"] == distributed.ReduceOp.SUM)
