"""Writes that PyTorch's check misses: to parts of a tensor, and from inside a backward pass."""

import numpy as np
import pytest
import torch
from recorder.rig import assert_unchanged, watched
from torch import from_numpy as wrap

PLACES = torch.tensor([1, 6])
WRITES = {
    "a row": lambda data: data.__setitem__(1, 9.0),
    "by index": lambda data: data.__setitem__(PLACES, 9.0),
    "by a list": lambda data: data.__setitem__([1, 6], 9.0),
    "by a mask": lambda data: data.__setitem__(torch.arange(8) == 1, 9.0),
    "index_fill_": lambda data: data.index_fill_(0, PLACES, 9.0),
    "index_add_": lambda data: data.index_add_(0, PLACES, torch.ones(2, 3)),
    "scatter_": lambda data: data.scatter_(0, PLACES[:, None], 9.0),
    "through a view": lambda data: data.t()[:, 1].mul_(2),
}


def kinds_after(write, used):
    with watched() as session:
        bank, weight = torch.rand(8, 3), torch.ones(3, requires_grad=True)
        loss = (bank[used] * weight).sum()
        write(bank.data)
        loss.backward()
    return [(finding.kind, finding.severity) for finding in session.result.findings]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_counts_only_if_it_changes_the_saved_elements(write):
    assert kinds_after(WRITES[write], slice(1, 6, 2)) == [("hidden-write", "error")]
    assert kinds_after(WRITES[write], slice(0, 6, 2)) == []


def test_a_change_that_is_undone_in_other_pieces_is_none():
    def undone(data):
        kept = data.clone()
        data.zero_()
        data[:4], data[torch.arange(4, 8)] = kept[:4], kept[4:]

    assert kinds_after(undone, slice(None)) == []


def test_numpy_memory_is_known_however_it_was_wrapped():
    with watched() as session:
        array, weight = np.ones(3, np.float32), torch.ones(3, requires_grad=True)
        for _ in range(3):
            loss = (wrap(array) * weight).sum()
            array += 1
            loss.backward()
    (found,) = session.result.findings
    assert "array += 1" in next(event.code for event in found.events if event.blamed)


class Tap(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value, action):
        ctx.action = action
        return value.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.action(gradient)
        return gradient, None


def by_tensor_hook(value, action):
    value.register_hook(action)
    return value


def by_module_hook(value, action):
    module = torch.nn.Identity()
    module.register_full_backward_hook(lambda *_: action(None))
    return module(value)


def two_layers(attach, changed):
    """A hook between the layers changes one's weight. The second layer's backward has run by then."""
    weights = [torch.ones(3, requires_grad=True) for _ in range(2)]

    def action(_):
        weights[changed].data.mul_(0.5)

    start = torch.ones(3, requires_grad=True)
    (attach(start * weights[0], action) * weights[1]).sum().backward()
    return start.grad


@pytest.mark.parametrize("attach", [by_tensor_hook, by_module_hook, Tap.apply], ids=["tensor", "module", "Function"])
def test_a_write_in_a_hook_counts_only_if_a_later_node_needs_the_values(attach):
    (found,) = assert_unchanged(lambda: two_layers(attach, changed=0))
    assert found.kind == "hidden-write"
    assert "mul_(0.5)" in next(event.code for event in found.events if event.blamed)
    assert assert_unchanged(lambda: two_layers(attach, changed=1)) == []


def test_values_that_a_hook_puts_back_in_time_are_not_changed():
    def offloaded():
        weight, start = torch.rand(3, requires_grad=True), torch.ones(3, requires_grad=True)
        result, kept = start * weight, weight.data.clone()
        weight.data.zero_()
        result.register_hook(lambda gradient: (weight.data.copy_(kept), gradient)[1])
        result.sum().backward()
        return start.grad

    assert assert_unchanged(offloaded) == []
