"""The global random streams."""

from __future__ import annotations

import ctypes
import random
import sys

import torch


class RandomStreams:
    """The streams as they stand now: every run of a check starts from them, and the caller gets them back."""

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
    """Equal to an earlier one if PyTorch's stream, on the CPU and the current GPU, stands where it did."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return hash(tuple(ctypes.string_at(state.data_ptr(), state.nbytes) for state in states))


def python_random_state() -> object:
    """The same for Python's and NumPy's."""
    numpy = sys.modules.get("numpy.random")
    state = numpy.get_state() if numpy else ()
    return random.getstate(), [part.tobytes() if hasattr(part, "tobytes") else part for part in state]
