"""What the comparison takes for granted about sketches, against the tensors themselves."""

import pytest
import torch

from gradblame.compare.capture.sketching import sketch, summarise
from gradblame.compare.flows import moment_gap, order_gap
from gradblame.compare.sketches import assembled


def vector(tensors, layout="flat"):
    return assembled([(list(each.shape), sketch(each)) for each in tensors], layout)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(1,), (300,), (9000,), (20, 30), (70, 5000), (8, 3, 5, 5)])
@pytest.mark.parametrize("kind", ["noise", "one element", "constant", "one row"])
def test_a_distance_is_estimated_within_a_factor_of_two(shape, kind):
    weight, change = torch.randn(shape, dtype=torch.float64), torch.zeros(shape, dtype=torch.float64)
    if kind == "one element":
        change.view(-1)[-1] = 1e-6
    elif kind == "constant":
        change += 1e-6
    else:
        (change if kind == "noise" else change[-1:]).normal_(std=1e-6)
    estimate = vector([weight + change]).distance(vector([weight]))
    assert 0.5 < estimate / change.norm() < 2


def test_a_factor_is_measured_exactly():
    weight = torch.randn(40, 30, dtype=torch.float64)
    assert vector([4 * weight]).distance(vector([weight])) == pytest.approx(3 * weight.norm().item(), rel=1e-9)


@pytest.mark.parametrize("size", [(6, 4), (4200, 70), (70, 4200)])
def test_the_parts_of_a_weight_make_up_its_sketch(size):
    whole = torch.randn(size)
    ways = [
        (vector([whole]), vector(whole.chunk(3))),
        (vector([whole]), vector([whole.flatten()])),
        (vector([whole], "rows"), vector(whole.chunk(2, 1), "columns")),
        (vector([whole.t()], "transposed"), vector(whole.chunk(3), "rows")),
    ]
    assert all(first.distance(second) < 1e-9 * first.norm for first, second in ways)
    assert vector([whole]).distance(vector(whole.chunk(3)[::-1])) > 0.5 * whole.norm()


def test_the_summaries_of_micro_batches_add_up_to_the_batch():
    batch = torch.randn(8, 3, 2000)
    whole, halves = summarise(batch), summarise(batch[::2]) + summarise(batch[1::2])
    assert max(moment_gap(whole, halves), order_gap(whole, halves, [8, 3, 2000], [4, 3, 2000])) < 1e-12
    for dim in (0, 2):
        turned = summarise(batch.flip(dim))
        assert moment_gap(whole, turned) < 1e-12 and order_gap(whole, turned, [8, 3, 2000], [8, 3, 2000]) > 0.3


def test_a_nan_is_as_far_as_can_be_from_any_number():
    assert vector([torch.tensor([1.0, float("nan")])]).distance(vector([torch.ones(2)])) == float("inf")
