import math
import random

import pytest
import torch

from gradblame.compat.samples import bits_of, checksum, fingerprint, some_elements

DTYPES = [torch.float32, torch.bfloat16, torch.complex128, torch.bool, torch.uint64, torch.uint16, torch.float8_e5m2]


def test_a_sample_goes_by_the_values_and_not_by_their_layout():
    draw = random.Random(0)
    for _ in range(200):
        sizes = [draw.randint(0, 9) for _ in range(draw.randint(0, 4))]
        view = torch.arange(500.0).as_strided(sizes, [draw.choice([0, 1, 2, 3, 12]) for _ in sizes], draw.randint(0, 3))
        count = draw.randint(1, 40)
        sample = some_elements(view, count)
        assert sample.equal(some_elements(view.contiguous(), count))
        assert min(count, view.numel()) <= len(sample) <= view.numel()
        assert view.numel() > count or sample.equal(view.flatten())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_dtype_is_sampled_in_any_layout(dtype):
    table = (torch.arange(600).view(20, 30) % 7).to(dtype)
    for view in (table, table.t()):
        sample = some_elements(view, 50)
        assert sample.dtype is dtype and bits_of(sample).equal(bits_of(view.flatten()[::11]))


def test_a_sample_is_a_small_copy_from_every_column():
    columns = torch.arange(96.0)
    sample = some_elements(columns.expand(10**10, 96), 256)
    columns.zero_()
    assert len(sample) < 300 and len(sample.unique()) == 96


@pytest.mark.parametrize("size", [3, 10_000])
def test_a_checksum_sees_the_smallest_change_and_a_fingerprint_only_a_real_one(size):
    values = torch.linspace(1, 2, size)
    rounded = values.clone()
    rounded[1] = rounded[1].nextafter(torch.tensor(9.0))
    assert checksum(values) != checksum(rounded)
    assert fingerprint(values) == pytest.approx(fingerprint(rounded), abs=1e-4)
    assert abs(fingerprint(values)[1] - fingerprint(values.flip(0))[1]) > 0.1


def test_the_fingerprints_of_odd_tensors():
    assert fingerprint(torch.tensor(-2.0)) == (2, -2)
    assert fingerprint(torch.tensor([3 + 4j]).conj())[0] == fingerprint(torch.tensor([3.0, 0, 4]).to_sparse())[0] == 5
    assert all(map(math.isnan, fingerprint(torch.ones(2, device="meta"))))
