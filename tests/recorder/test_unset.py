"""Unset memory is followed element by element: each write and move must leave exactly the right ones unset."""

import pytest
import torch
import torch.nn.functional as F
from recorder.rig import watched

from gradblame.kinds.unset_memory.evidence import UnsetMemory

MASK, INDEX = torch.tensor([True, False, True]), torch.tensor([0, 2])
# Each takes three unset elements, and gives a tensor and which of its elements are unset.
CASES = {
    "setitem": (lambda x: x.__setitem__(INDEX, 5.0) or x, [0, 1, 0]),
    "setitem of integers": (lambda x: x.__setitem__(slice(2), torch.tensor([4, 5])) or x, [0, 0, 1]),
    "copy of booleans": (lambda x: (x[1:].copy_(MASK[1:]), x)[1], [1, 0, 0]),
    "copy of unset memory": (lambda x: (x[0].fill_(1), x[1:].copy_(x[:2].clone()), x)[2], [0, 0, 1]),
    "masked_fill_": (lambda x: x.masked_fill_(MASK, value=7), [0, 1, 0]),
    "index_fill_": (lambda x: x.index_fill_(0, INDEX, 7), [0, 1, 0]),
    "index_copy_": (lambda x: x.index_copy_(0, INDEX, torch.ones(2)), [0, 1, 0]),
    "index_put_": (lambda x: x.index_put_((INDEX,), torch.ones(2)), [0, 1, 0]),
    "scatter_": (lambda x: x.scatter_(0, INDEX, 7), [0, 1, 0]),
    "fill_diagonal_": (lambda x: x.repeat(2)[:4].view(2, 2).clone().fill_diagonal_(7, False).view(4), [0, 1, 1, 0]),
    "where": (lambda x: torch.where(MASK, 7.0, x), [0, 1, 0]),
    "where as a method": (lambda x: x.where(MASK, torch.ones(3)), [1, 0, 1]),
    "cat with integers": (lambda x: torch.cat([INDEX, x[:1]]), [0, 0, 1]),
    "pad": (lambda x: F.pad(x[:1], (1, 1), value=7), [0, 1, 0]),
    "a conversion": (lambda x: (x[1].zero_(), x.double())[1], [1, 0, 1]),
    "integer memory": (lambda x: x.long().index_fill_(0, INDEX, 7), [0, 1, 0]),
}


@pytest.mark.parametrize("case", CASES)
def test_exactly_these_elements_stay_unset(case):
    change, expected = CASES[case]
    with watched() as session:
        result = change(torch.empty(3))
        with session.watch.muted():
            assert session.watch.get(UnsetMemory)._mask_for(result).tolist() == expected


def test_a_call_that_masks_cannot_replay_is_let_go():
    with watched() as session:
        (places,) = torch.where(torch.empty(3, dtype=torch.bool))
        padded = F.pad(torch.empty(1, 3), (1, 1), mode="reflect")
    assert (places.dim(), padded.shape, session.result.findings) == (1, (1, 5), [])
