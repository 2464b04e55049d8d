"""The two claims that are made of every setting. A planted fault's line ends in `# fault: LABEL`."""

import linecache

import pytest
import torch
from torch import nn

import gradblame


def seeded(train):
    torch.manual_seed(0)
    return [*train(), torch.get_rng_state()]


def assert_same_bits(plain, watched):
    assert len(plain) == len(watched) > 1
    for index, (one, other) in enumerate(zip(plain, watched, strict=True)):
        assert one.isfinite().all() and one.dtype == other.dtype, index
        assert torch.equal(*(each.detach().reshape(-1).view(torch.uint8) for each in (one, other))), index


def assert_untouched(train, **options):
    """`train` returns tensors. Under watch it must give the same bits and random state, and not even a note."""
    plain = seeded(train)
    with gradblame.watch(**options) as watch:
        watched = seeded(train)
    assert [finding.message for finding in watch.findings] == []
    assert_same_bits(plain, watched)


def findings_of(train, raises=None, **options):
    torch.manual_seed(0)
    watch = gradblame.watch(**options)
    if raises is None:
        with watch:
            train()
    else:
        with pytest.raises((RuntimeError, ValueError), match=raises), watch:
            train()
    return watch.findings


def line_at(place):
    return linecache.getline(place.file, place.line).strip()


def assert_blamed(findings, kind, label):
    """There is one error or warning, and it blames the line with that label."""
    serious = [each for each in findings if each.severity != "note"]
    assert [each.kind for each in serious] == [kind], [each.message for each in findings]
    assert serious[0].blame is not None, serious[0].message
    assert line_at(serious[0].blame).endswith(f"# fault: {label}")
    return serious[0]


def advice(finding):
    return " ".join(finding.help)


def block(width=8):
    """With dropout, so that any use of the random stream shows."""
    return nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Dropout(0.2), nn.Linear(width, width))


def weights(*models):
    return [each for model in models for each in model.state_dict().values()]
