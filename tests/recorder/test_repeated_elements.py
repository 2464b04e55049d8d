"""A view may show each stored element many times. The watch's work follows the stored ones."""

import itertools
import random

import numpy as np
import pytest
import torch
from recorder.rig import assert_unchanged, counting, each_of, watched

import gradblame
from gradblame.compat.tensors import distinct, is_readable, worst_of
from gradblame.kinds.split_replicas.evidence.checksums import Checksums

SIDE = 512
# Each makes a view of SIDE x SIDE elements from 8 x SIDE stored ones.
VIEWS = {
    "expanded": lambda stored: stored[:SIDE].expand(SIDE, SIDE),
    "expanded along its rows": lambda stored: stored[:SIDE, None].expand(SIDE, SIDE),
    "windows": lambda stored: stored[: 2 * SIDE - 1].unfold(0, SIDE, 1),
    "odd strides": lambda stored: stored.as_strided((SIDE, SIDE), (2, 3)),
}
PLACES = torch.tensor([[0, 1]])


def weight(first=1.0):
    return torch.cat([torch.tensor([first]), torch.ones(8 * SIDE - 1)]).requires_grad_()


def added_up(view):
    view(weight() * 2).sum().backward()


def with_a_nan(view):
    view(weight(-1.0).log()).sum().backward()


def with_a_nan_that_is_gathered_from_data(view):
    (view(weight(torch.nan).detach()).gather(1, PLACES) * weight()[:2]).sum().backward()


def with_a_nan_in_backward(view):
    view(weight()).sum().mul(0).sqrt().sum().backward()


def in_a_call_that_fails(view):
    with pytest.raises(RuntimeError):
        view(weight()) + torch.ones(3)


def unset(view):
    buffer = torch.empty(8 * SIDE)
    buffer[1:] = 1
    with pytest.raises(RuntimeError):
        view(buffer) + torch.ones(3)


def shared_with_numpy(view):
    torch.take(view(torch.from_numpy(np.ones(8 * SIDE, np.float32))), PLACES).mul(weight()[:2]).sum().backward()


def as_a_gradient(view):
    torch.autograd.grad((table := view(weight())).sum(), table)


def as_an_infinite_gradient(view):
    torch.autograd.grad((table := view(weight())).sum().sub(SIDE**2).sqrt(), table)


def as_a_weight(view):
    table = torch.nn.Parameter(view(weight().detach()))
    optimizer = torch.optim.SGD([table], 0.1)
    for _ in range(3):
        weight().sum().backward()
        optimizer.step()
    Checksums([table])


class Corner(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, table):
        return x * table[0, 0]

    @staticmethod
    def backward(ctx, grad):
        return grad, None


def given_to_a_function(view):
    Corner.apply(weight(), view(weight().detach())).sum().backward()


@each_of(
    added_up,
    with_a_nan,
    with_a_nan_that_is_gathered_from_data,
    with_a_nan_in_backward,
    in_a_call_that_fails,
    unset,
    shared_with_numpy,
    as_a_gradient,
    as_an_infinite_gradient,
    as_a_weight,
)
def test_no_check_reads_every_element_of_such_a_view(program):
    with watched("deep", figures=True), counting() as calls:
        for view in VIEWS.values():
            program(view)
    assert [call for call in calls if call[1] >= SIDE**2 // 4 and call[0] != "take"] == []


@pytest.mark.parametrize("view", VIEWS)
def test_a_function_is_not_run_again_on_a_full_copy_of_one(view):
    with watched("deep") as session:
        given_to_a_function(VIEWS[view])
    assert [part.names for part in session.result.run.unchecked] == [["Corner"]]


@pytest.mark.parametrize("view", VIEWS)
def test_a_nan_behind_one_is_still_found(view):
    with watched() as session:
        with_a_nan(VIEWS[view])
    assert [(finding.kind, "`log`" in finding.message) for finding in session.result.findings] == [("non-finite", True)]


def test_check_gradients_keeps_a_constant_expanded():
    model = torch.nn.Linear(2, 2)
    model.register_buffer("table", torch.ones(2).expand(1 << 50, 2))
    assert gradblame.check_gradients(lambda x, mask: model(x) * model.table[0] * mask[0], (torch.ones(2), model.table))


def test_a_failed_allocation_comes_out_at_once_and_nothing_is_read():
    table = torch.ones(SIDE, requires_grad=True).expand(1 << 45, SIDE)
    assert assert_unchanged(table.exp, raises=True) == []
    with watched(), counting() as calls, pytest.raises(RuntimeError, match="allocate memory"):
        table.exp()
    assert calls == []


def test_the_distinct_elements_are_those_that_the_view_shows():
    draw = random.Random(0)
    for _ in range(300):
        sizes = [draw.randint(1, 6) for _ in range(draw.randint(0, 4))]
        strides, offset = [draw.choice([0, 1, 1, 2, 3, 4, 12]) for _ in sizes], draw.randint(0, 3)
        view = torch.arange(300.0).as_strided(sizes, strides, offset)
        assert set(distinct(view).flatten().tolist()) == set(view.flatten().tolist())


def test_a_nan_counts_only_where_the_windows_cover_it():
    for row, column in itertools.product(range(3), (0, 599, 600)):
        image = torch.zeros(400, 700)
        image[row, column] = torch.nan
        windows = image[1:, :600].unfold(0, 200, 1).unfold(1, 200, 1)
        assert is_readable(windows) and distinct(windows).numel() == 399 * 600
        assert bool(worst_of(windows)) == (row > 0 and column < 600)
