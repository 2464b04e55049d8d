"""The test for a cut: a call takes a tensor with a graph and gives one without, as `x.detach()` does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import FrameType

from torch import Tensor

from gradblame.compat.tensors import base_of, version
from gradblame.source.sites import frames_from


def has_graph(tensor: Tensor) -> bool:
    """Whether a gradient can flow into it. A view made under `no_grad` claims to require grad, but none does."""
    return tensor.requires_grad and (base_of(tensor) is tensor or version(tensor) > 0 or tensor.grad_fn is not None)


def is_cut(result: Tensor, operands: Iterable[Tensor]) -> bool:
    """For a call of which some operand `has_graph`. An operand that is returned as it is, as by `w.float()`, is not."""
    return not result.requires_grad or (not is_among(result, operands) and result.grad_fn is None)


def is_among(tensor: Tensor, tensors: Iterable[Tensor]) -> bool:
    """`in` would compare the values."""
    return any(tensor is each for each in tensors)


def is_pytorchs_own(frame: FrameType) -> bool:
    """Whether spectral norm or a quantization observer makes this call. They stop gradients by design."""
    for caller in frames_from(frame):
        module = caller.f_globals.get("__name__", "")
        if module.startswith(("torch.nn.utils.", "torch.ao.")):
            return True
        if not module.startswith(("torch.", "gradblame.")):
            break
    return False


def is_straight_through(name: str, kwargs: Mapping[str, object]) -> bool:
    """Whether it is one of PyTorch's own calls whose forward rounds, and whose backward does as if it didn't."""
    return name.startswith("fake_quantize") or (name == "gumbel_softmax" and bool(kwargs.get("hard")))
