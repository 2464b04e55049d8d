"""A bad row is given its index in the data set, however far ahead the DataLoader works."""

import pytest
import torch
from recorder.rig import watched
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def one_ahead(loader):
    """As Accelerate's loader does, to know which batch is the last."""
    batches = iter(loader)
    current = next(batches)
    for coming in batches:
        yield current
        current = coming
    yield current


def four_at_a_time(loader):
    """As Transformers' Trainer does under gradient accumulation."""
    batches = iter(loader)
    while group := [batch for _, batch in zip(range(4), batches, strict=False)]:
        yield from group


@pytest.mark.parametrize("bad", [3, 77, 155, 301, 638])
@pytest.mark.parametrize(
    ("through", "options"),
    [(iter, {}), (iter, {"shuffle": True}), (one_ahead, {}), (four_at_a_time, {})],
    ids=["plain", "shuffled", "one ahead", "four at a time"],
)
def test_the_sample_with_a_nan_is_named(through, options, bad):
    notes = notes_for(bad, through, options)
    assert f"that is sample {bad} of its data set" in notes


@pytest.mark.slow
@pytest.mark.parametrize("bad", [3, 301, 638])
def test_also_with_workers(bad):
    assert f"that is sample {bad} of its data set" in notes_for(bad, iter, {"shuffle": True, "num_workers": 1})


def notes_for(bad, through, options):
    torch.manual_seed(0)
    data = torch.rand(640, 4) + 1
    data[bad] = -1
    with watched() as session:
        model = nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        for (batch,) in through(DataLoader(TensorDataset(data), batch_size=8, **options)):
            optimizer.zero_grad()
            (model(batch).sigmoid() * batch).log().mean().backward()
            optimizer.step()
    (found,) = session.result.findings
    return " ".join(found.notes)
