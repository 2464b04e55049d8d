import pytest
import torch

from gradblame.compat import operations
from gradblame.compat.operations import OpKind, canonical, describe, is_in_place


@pytest.mark.parametrize(
    "spellings",
    [
        "log_softmax LogSoftmaxBackward0 LogSoftmax",
        "add add_ __add__ __iadd__ __radd__ AddBackward1",
        "div div_ __truediv__ __itruediv__ true_divide DivBackward0",
        "rsub __rsub__ RsubBackward1",
        "accumulate_grad torch::autograd::AccumulateGrad",
    ],
)
def test_every_spelling_of_an_operation_is_one_name(spellings):
    assert len({canonical(name) for name in spellings.split()}) == 1


def test_a_python_number_is_not_a_conversion():
    assert describe(torch.Tensor.float).kind is OpKind.MOVE
    assert describe(torch.Tensor.__float__).kind is OpKind.ESCAPE


def test_views_are_known_by_their_real_nodes():
    x = torch.ones(2, 2, requires_grad=True)
    assert all(view.grad_fn.name() in operations.VIEWS for view in (x.t(), x[0], x[:1], x.view(4), x.diagonal()))
    assert (x + 1).grad_fn.name() not in operations.VIEWS


@pytest.mark.parametrize("name", ["sign_", "index_put_", "__imul__", "__setitem__"])
def test_writes(name):
    assert is_in_place(name)
    assert describe(getattr(torch.Tensor, name)).in_place


@pytest.mark.parametrize("name", ["sign", "index_put", "__rmul__", "__getitem__", "__int__", "__invert__"])
def test_reads(name):
    assert not is_in_place(name)
