"""A check's work follows the elements that the operation touched, never the storage behind them."""

import resource

import numpy as np
import pytest
import torch
from recorder.rig import counting, watched

ROWS, WIDTH = 200_000, 16
ROW, PLACES = torch.ones(WIDTH), torch.tensor([3, 5])
TOUCHES = {
    "a row": lambda buffer: buffer.__setitem__(7, ROW),
    "a part of a column": lambda buffer: buffer.__setitem__((slice(9), 2), 1.0),
    "rows by index": lambda buffer: buffer.__setitem__(PLACES, ROW),
    "index_copy_": lambda buffer: buffer.index_copy_(0, PLACES, torch.ones(2, WIDTH)),
    "scatter_": lambda buffer: buffer.scatter_(0, PLACES[:, None], 1.0),
    "a NaN": lambda buffer: buffer.__setitem__(7, ROW * torch.nan),
    "a slice": lambda buffer: buffer[: ROWS - 1][7],
    "a conversion that copies nothing": lambda buffer: buffer.to("cpu").float().contiguous()[7],
    "a selection": lambda buffer: buffer[PLACES],
}
BUFFERS = {
    "zeros": lambda: torch.zeros(ROWS, WIDTH),
    "unset": lambda: torch.empty(ROWS, WIDTH),
    "data": lambda: torch.zeros(ROWS, WIDTH).data,
    "numpy": lambda: torch.from_numpy(np.zeros((ROWS, WIDTH), np.float32)),
}


@pytest.mark.parametrize("kind", BUFFERS)
@pytest.mark.parametrize("touch", TOUCHES)
def test_touching_a_little_of_a_large_buffer_costs_little(kind, touch):
    with watched() as session:
        buffer = BUFFERS[kind]()
        buffer[0] = ROW
        with counting() as calls:
            TOUCHES[touch](buffer)
    assert session.result.run.internal_errors == 0
    assert sum(size for _, size in calls) < 10_000, calls


def test_the_count_sees_a_check():
    with watched(), counting() as calls:
        torch.ones(ROWS).sqrt()
    assert ("sum", ROWS) in calls


def train_on(features, steps=3):
    weight = torch.ones(features.shape[1], requires_grad=True)
    for step in range(steps):
        (features[step * 8 : step * 8 + 8].float() @ weight).square().mean().backward()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_only_the_batches_of_a_mapped_file_are_read(tmp_path, dtype):
    with open(tmp_path / "data", "wb") as file:
        file.truncate(1 << 30)
    with watched():
        train_on(torch.ones(24, 512))
        before = resource.getrusage(resource.RUSAGE_SELF)
        train_on(torch.from_numpy(np.memmap(tmp_path / "data", dtype, "c").reshape(-1, 512)))
        after = resource.getrusage(resource.RUSAGE_SELF)
    # The file has 262,144 pages, which the kernel maps 16 at a time.
    assert after.ru_minflt + after.ru_majflt - before.ru_minflt - before.ru_majflt < 2000


def test_a_mask_of_infinities_needs_no_temporaries_and_is_soon_left_alone():
    scores, future = torch.randn(4, 64, 64, requires_grad=True), torch.ones(64, 64).tril() == 0
    large = []
    with watched():
        for _ in range(4):
            with counting() as calls:
                (scores * 2).masked_fill(future, -torch.inf).softmax(-1).square().mean().backward()
            large.append([name for name, size in calls if size >= scores.numel()])
            scores.grad = None
    assert set(large[0]) == {"sum", "amin"}
    assert set(large[-1]) == {"sum"}


def test_ordinary_layers_are_not_checked_after_the_first_steps():
    model = torch.nn.Sequential(*(layer for _ in range(20) for layer in (torch.nn.Linear(3, 3), torch.nn.Tanh())))
    checks = []
    with watched() as session:
        for _ in range(4):
            with counting() as calls:
                model(torch.ones(7, 3)).sum().backward()
            checks.append(calls.count(("sum", 21)))
            model.zero_grad()
    assert session.result.run.watched_closely[-1][1] == 4
    assert checks[0] >= 40 and checks[-1] == 0


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.bfloat16, torch.bool, torch.complex128])
def test_a_large_write_through_data_works_in_any_dtype(dtype):
    weight = torch.zeros(3000, 3000 // dtype.itemsize, dtype=dtype)
    with watched() as session, counting() as calls:
        weight.data.copy_(weight)
        torch.ones(1, requires_grad=True).sum().backward()
    assert (session.result.run.internal_errors, session.result.findings) == (0, [])
    assert 0 < sum(size for name, size in calls if name == "clone") <= 4096
