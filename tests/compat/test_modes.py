"""The tracer shares PyTorch's mode stack with the user, and comes and goes in the middle of their blocks."""

from contextlib import contextmanager

import pytest
import torch
from recorder.rig import assert_unchanged, descend, each_of, function_modes, leaving_no_trace, train, watched
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


class Functions(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.calls.append(getattr(getattr(func, "__self__", None) or func, "__name__", None))
        return func(*args, **kwargs or {})


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append(str(func))
        return func(*args, **kwargs or {})


@contextmanager
def default_device():
    torch.set_default_device("cpu")
    try:
        yield
    finally:
        torch.set_default_device(None)


def device_block():
    return torch.device("cpu")


@contextmanager
def all_together():
    with default_device(), Functions() as mode, device_block():
        yield mode


# At level light, a focus on step 7 makes steps 4 to 8 the only traced ones.
SPANS = {"its start": (1, 4, 6), "its end": (5, 6, 1), "all of it": (1, 9, 1), "a part of it": (4, 2, 5)}


@pytest.mark.parametrize("span", SPANS)
@each_of(train, descend, name="steps")
@each_of(Functions, Operators, default_device, device_block, all_together, name="block")
def test_a_users_block_may_span_the_edges_of_traced_steps(block, steps, span):
    before, inside, after = SPANS[span]

    def program():
        results = [steps(before)]
        with block() as mode:
            results.append(steps(inside))
        users = [type(each) for each in function_modes() if not type(each).__module__.startswith("gradblame")]
        return results, users, steps(after), getattr(mode, "calls", None)

    with leaving_no_trace():
        assert assert_unchanged(program, "light", focus=7) == []


@each_of(Functions, default_device, device_block, all_together, name="block")
def test_a_watch_may_lie_inside_a_users_block(block):
    with leaving_no_trace(), block():
        stack = function_modes()
        with watched():
            train()
        assert function_modes() == stack


def test_a_device_block_ends_where_it_should():
    with watched("light", focus=5):
        with torch.device("meta"):
            descend(3)
        assert torch.ones(1).is_cpu


@each_of(train, descend, name="steps")
def test_the_mode_is_there_only_in_traced_steps(steps):
    with watched("light", focus=7):
        depths = [(steps(1), len(function_modes()))[1] for _ in range(10)]
    assert depths == [0, 0, 1, 1, 1, 1, 1, 0, 0, 0]
