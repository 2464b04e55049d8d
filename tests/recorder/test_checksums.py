import math
import sys
from pathlib import Path

import pytest
import torch
from support import python

from gradblame.kinds.split_replicas.evidence.checksums import Checksums

ON_A_DEVICE = """
import torch, device_standin
from gradblame.kinds.split_replicas.evidence.checksums import Checksums, fetch_all
tensors = [torch.randn(70, 64), torch.randn(3)]
there = [tensor.cuda() for tensor in tensors]
start = device_standin.waits()
batch = [Checksums(there) for _ in range(5)]
taken = device_standin.waits()
fetch_all(batch)
print(taken - start, device_standin.waits() - taken, batch[-1].values == Checksums(tensors).values)
"""


def test_it_goes_by_the_values_and_not_by_their_layout():
    weight = torch.randn(8, 3, 4, 4)
    plain, channels_last, flipped = Checksums(
        [weight, weight.to(memory_format=torch.channels_last), weight.flip(0)]
    ).values
    assert plain == channels_last != flipped


def test_it_sees_a_change_in_any_column_of_a_large_matrix():
    weight = torch.zeros(2048, 64)
    changed = [weight.index_fill(1, torch.tensor([column]), 1.0) for column in range(64)]
    assert 0 not in Checksums(changed).values


def test_what_cannot_be_read_is_unknown():
    assert all(map(math.isnan, Checksums([None, torch.eye(2).to_sparse(), torch.ones(2, device="meta")]).values))


@pytest.mark.one_torch
@pytest.mark.skipif(sys.platform != "linux" or not torch.__version__.startswith("2.13"), reason="the stand-in's needs")
def test_on_a_device_the_host_waits_once_for_a_whole_batch():
    done = python(Path(__file__).parents[1], "device_standin.py", sys.executable, "-c", ON_A_DEVICE)
    assert done.stdout == "0 1 True\n", done.stderr
