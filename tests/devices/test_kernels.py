"""Habits of a GPU's kernels, imitated on the CPU."""

import ctypes
import random

import pytest
import torch
from recorder.rig import watched
from torch import nn
from torch.utils.checkpoint import checkpoint

aten = torch.ops.aten


@pytest.fixture
def cudas_attention():
    """CUDA's operator, computed on the CPU. With no dropout it leaves its seed and offset unset."""
    bits = random.Random(0)

    def forward(q, k, v, bias, compute_lse, dropout_p=0.0, is_causal=False, *, scale=None):
        leftovers = (torch.tensor(bits.getrandbits(40)) for _ in range(2))
        return *aten._scaled_dot_product_flash_attention_for_cpu(q, k, v), *leftovers

    def backward(grad, q, k, v, bias, out, lse, seed, offset, p, mask, is_causal=False, *, scale=None):
        gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(grad, q, k, v, out, lse, 0.0, False)
        return *gradients, torch.empty(0)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_scaled_dot_product_efficient_attention", forward, "CPU")
        library.impl("_scaled_dot_product_efficient_attention_backward", backward, "CPU")
        yield lambda q, k, v: aten._scaled_dot_product_efficient_attention(q, k, v, None, True)[0]


def kinds_found(loss_of, model, **options):
    torch.manual_seed(0)
    with watched(**options) as session:
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(4):
            optimizer.zero_grad()
            loss_of().backward()
            optimizer.step()
    assert session.result.run.internal_errors == 0
    return [finding.kind for finding in session.result.faults]


@pytest.mark.one_torch
@pytest.mark.parametrize("is_redrawn", [False, True])
def test_the_unset_seed_of_an_attention_kernel_is_no_wrong_recomputation(cudas_attention, is_redrawn):
    qkv = nn.Linear(16, 48)

    def block(x):
        scale = 1 + random.random() if is_redrawn else 1.0
        return cudas_attention(*(scale * qkv(x)).view(4, 8, 3, 2, 8).permute(2, 0, 3, 1, 4))

    kinds = kinds_found(lambda: checkpoint(block, torch.randn(4, 8, 16), use_reentrant=False).square().mean(), qkv)
    assert kinds == ["wrong-backward"] * is_redrawn


@pytest.mark.parametrize("is_filled", [False, True])
def test_a_kernel_may_fill_fresh_memory_with_a_sparse_result(is_filled):
    model = nn.Linear(16, 2_500)

    def loss_of():
        # Fresh memory often holds zeros, so the kernel changes few elements.
        with torch._C.DisableTorchFunction():
            torch.zeros(64, 2_500)
        target = torch.empty(64, 2_500)
        with torch._C.DisableTorchFunction():
            memory = (ctypes.c_float * target.numel()).from_address(target.data_ptr())
        if is_filled:
            ctypes.memset(memory, 0, ctypes.sizeof(memory))
            memory[1_234] = 1 + random.random()
        return (model(torch.randn(64, 16)) - target.nan_to_num().clamp(0, 2)).square().mean()

    assert kinds_found(loss_of, model) == ([] if is_filled else ["unset-memory"])


def test_nothing_needs_take_which_mps_lacks(monkeypatch):
    def refuse(*args):
        raise NotImplementedError("The operator 'aten::take' is not currently implemented for the MPS device.")

    monkeypatch.setattr(torch.Tensor, "take", refuse)
    monkeypatch.setattr(torch, "take", refuse)
    model = nn.Linear(100, 100)

    def loss_of():
        return checkpoint(lambda x: model(x).t().tanh(), torch.randn(64, 100), use_reentrant=False).square().mean()

    assert kinds_found(loss_of, model, figures=True) == []
