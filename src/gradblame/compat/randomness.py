"""The global random states of Python, NumPy and PyTorch."""

from __future__ import annotations

import ctypes
import random
import sys
from collections.abc import Iterable
from typing import Any
from zlib import crc32

import torch


class RandomStreams:
    """The states at this moment. Every run of a check starts from them, and the caller gets them back."""

    def __init__(self) -> None:
        self._python = random.getstate()
        self._numpy = sys.modules["numpy"].random.get_state() if "numpy" in sys.modules else None
        self._cpu = torch.get_rng_state()
        self._cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def restore(self) -> None:
        random.setstate(self._python)
        if self._numpy is not None:
            sys.modules["numpy"].random.set_state(self._numpy)
        torch.set_rng_state(self._cpu)
        torch.cuda.set_rng_state_all(self._cuda)


def torch_random_state() -> int:
    """A hash of PyTorch's random state, on the CPU and the current GPU. It is the same in any process."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return hash(tuple(crc32(ctypes.string_at(state.data_ptr(), state.nbytes)) for state in states))


def python_random_state() -> tuple[Any, list[Any]]:
    """Python's and NumPy's random states, in a form that `==` can compare."""
    numpy = sys.modules.get("numpy.random")
    state = numpy.get_state() if numpy else ()
    return random.getstate(), [part.tobytes() if hasattr(part, "tobytes") else part for part in state]


def generators_for(tensors: Iterable[torch.Tensor], given: object) -> list[torch.Generator]:
    """Those from which a call on these tensors may draw. `given` is its `generator` argument."""
    if isinstance(given, torch.Generator):
        return [given]
    devices = {tensor.device.index for tensor in tensors if tensor.is_cuda}
    return [torch.default_generator, *(torch.cuda.default_generators[index] for index in devices)]
