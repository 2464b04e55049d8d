import pytest
import torch

from gradblame.compat.nodes import operation
from gradblame.graph.search import breadth_first
from gradblame.graph.terms import terms_of

LOSSES = {
    "(x.exp().mean() + 0.1 * x.sin().sum()) / 4": ["Exp", "Sin"],
    "torch.stack([x.exp(), x.sin()]).mean() - torch.cat([x.cos(), x.tan()]).sum()": ["Cos", "Exp", "Sin", "Tan"],
    "1 - x.exp().sum()": ["Exp"],
    "x.exp().sum() * x.sin().sum()": ["Mul"],
    "torch.ones(()) / x.exp().sum()": ["Div"],
    "(x.exp() + x.sin()).mean()": ["Add"],
    "x.exp().sum() + x.detach().sin().sum()": ["Exp"],
}


def terms(code, **options):
    loss = eval(code, {"torch": torch, "x": torch.ones(3, requires_grad=True)})
    return sorted(operation(node) for node, _ in terms_of([(loss.grad_fn, 0)], **options))


@pytest.mark.parametrize("code", LOSSES)
def test_a_loss_is_split_at_its_sums_and_factors(code):
    assert terms(code) == LOSSES[code]


def test_a_sum_before_the_mean_is_split_on_request():
    assert terms("(x.exp() + x.sin()).mean()", elementwise=True) == ["Exp", "Sin"]


def test_a_node_can_be_kept_whole():
    assert terms("x.exp().mean() + x.sin().sum()", is_whole=lambda node: operation(node) == "Mean") == ["Mean", "Sin"]


def test_the_walk_gives_each_once_and_the_nearest_first():
    assert breadth_first([1, 1], {1: [2, 3], 2: [4, 1], 3: [4], 4: []}.get) == [1, 2, 3, 4]
