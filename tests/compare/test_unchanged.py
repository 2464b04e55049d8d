"""A recording changes no number of the program's."""

import pytest
import torch
from recordings import compare_texts, record_text
from scripts import run_script

DISTILLATION = """
import torch
from torch import nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor={nested}).eval()
whole = nn.Transformer(16, 2, 1, 1, 32, batch_first=True).eval()
student = nn.Linear(16, 16)
optimizer = torch.optim.SGD(student.parameters(), lr=0.1)
x = torch.randn(4, 6, 16)
padding = torch.arange(6) >= torch.tensor([[6], [4], [3], [5]])

def closure():
    with {context}:
        target = {teacher}
    loss = (student(x) - target).square().mean()
    optimizer.zero_grad()
    loss.backward()
    seen.append(target.tolist())
    return loss

seen = []
for step in range(2):
    seen.append(optimizer.step(closure).item())
open("seen.txt", "w").write(repr(seen))
"""
PADDED = {"nested": True, "context": "torch.no_grad()", "teacher": "encoder(x, src_key_padding_mask=padding)"}
TEACHERS = [
    {},
    {"context": "torch.inference_mode()"},
    {"context": "torch.enable_grad()", "teacher": "encoder.requires_grad_(False)(x, src_key_padding_mask=padding)"},
    {"teacher": "encoder.forward(x, src_key_padding_mask=padding)"},
    {"teacher": "encoder(student(x), src_key_padding_mask=padding)"},
    {"teacher": "layer(x)"},
    {"teacher": "layer.self_attn(x, x, x, need_weights=False)[0]"},
    {"teacher": "whole(x, x, src_key_padding_mask=padding)"},
]


@pytest.mark.parametrize("teacher", TEACHERS, ids=str)
def test_transformers_in_eval_mode_keep_their_fast_path(teacher, tmp_path):
    check = torch.overrides.has_torch_function
    record_text(tmp_path / "train.py", DISTILLATION.format(**PADDED | teacher))
    recorded = (tmp_path / "seen.txt").read_text()
    assert torch.overrides.has_torch_function is check
    assert run_script(tmp_path / "train.py", None).error is None
    assert recorded == (tmp_path / "seen.txt").read_text()


def test_a_teacher_that_leaves_the_fast_path_is_a_difference(tmp_path):
    result = compare_texts(tmp_path, DISTILLATION.format(**PADDED), DISTILLATION.format(**PADDED | {"nested": False}))
    assert result.outcome == "different"
    assert result.finding.stage == "forward" and result.finding.names[0].endswith(".layers.0")
    assert not result.finding.help and not result.notes
