"""What is measured on many tensors in one call agrees with measuring each alone."""

import pytest
import torch

from gradblame.compat.samples import checksum, checksums, norms, some_elements, some_elements_of_each


@pytest.fixture
def tensors():
    torch.manual_seed(0)
    small = [torch.randn(1 + each % 7, 3) * 1e30 for each in range(300)]
    return [*small, torch.randn(100, 100), torch.randn(4, 5).t(), torch.randn(9).half(), torch.randn(3).double()]


def test_checksums(tensors):
    assert checksums(tensors) == [checksum(each).item() for each in tensors]


def test_samples_are_copies(tensors):
    samples = some_elements_of_each(tensors)
    for sample, tensor in zip(samples, tensors, strict=True):
        assert torch.equal(sample.flatten(), some_elements(tensor))
        assert sample.data_ptr() != tensor.data_ptr()


def test_a_norm_in_half_precision_does_not_overflow():
    found = norms([torch.full((4,), 6e4, dtype=torch.float16), torch.tensor([3.0, 4.0])])
    assert [each.item() for each in found] == [1.2e5, 5.0]
