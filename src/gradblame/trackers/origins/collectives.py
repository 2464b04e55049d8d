"""Reads the arguments of `dist.all_gather` and `dist.all_reduce`."""

from __future__ import annotations

from torch import Tensor, distributed

from gradblame.compat.tensors import PLAIN_TYPES
from gradblame.recorder.calls import Call
from gradblame.source.sites import frames_from

_GATHERS = ("all_gather", "all_gather_into_tensor", "all_gather_single")


def exchange_of(call: Call) -> tuple[Tensor, Tensor] | None:
    """The tensor that this rank sends, and the tensor that receives this rank's part of the result."""
    name, group = call.operation.name, call.kwargs.get("group")
    if name not in (*_GATHERS, "all_reduce") or len(call.args) < 1 + (name in _GATHERS):
        return None
    # DDP, FSDP and `torch.distributed.nn` handle the gradients of their own collectives.
    modules = (frame.f_globals.get("__name__", "") for frame in frames_from(call.frame))
    plumbing = ("torch.distributed.c10d_logger", "torch.distributed.distributed_c10d", "typing_extensions", "warnings")
    if next((module for module in modules if module not in plumbing), "").startswith("torch."):
        return None
    if (rank := distributed.get_rank(group)) < 0 or (name == "all_reduce" and distributed.get_world_size(group) == 1):
        return None
    sent, own = call.args[name in _GATHERS], call.args[0][rank] if name == "all_gather" else call.args[0]
    return (sent, own) if PLAIN_TYPES.issuperset(map(type, (sent, own))) else None


def summed_ranks(call: Call) -> int:
    """Over how many ranks the call adds its tensor up. 0 unless it is an `all_reduce` with `ReduceOp.SUM`."""
    is_sum = call.operation.name == "all_reduce" and call.kwargs.get("op") == distributed.ReduceOp.SUM
    return distributed.get_world_size(call.kwargs.get("group")) if is_sum else 0
