"""On the simulated CUDA device, which has PyTorch's real TF32 settings but computes in float32."""

import json
from pathlib import Path

from devices.test_devices import on_device, pytestmark

__all__ = ["pytestmark"]

DRIVER = """
import json, sys
from pathlib import Path

sys.path.insert(0, sys.argv[1])
from recordings import record_text

programs = json.loads(sys.argv[3])
print(json.dumps([record_text(Path(sys.argv[2]), each).processes[0].steps[0].precision for each in programs]))
"""
PROGRAM = """
import torch
from torch import nn

{setting}
layer = {layer}.cuda()
position = nn.Parameter(torch.zeros(1, 4, 4, device="cuda"))
optimizer = torch.optim.SGD([position, *layer.parameters()], 0.1)
x = torch.randn(2, 4, 4).cuda() + position
{call}.square().mean().backward()
optimizer.step()
"""
LSTM, CELL = ("nn.LSTM(4, 4)", "layer(x)[0]"), ("nn.RNNCell(4, 4)", "layer(x[0])")
CONVOLUTION, LINEAR = ("nn.Conv1d(4, 4, 1)", "layer(x)"), ("nn.Linear(4, 4)", "layer(x)")
# Each setting stays for the programs after it.
CASES = [
    ("", LSTM, "tensorfloat32"),
    ("", ("nn.GRU(4, 4).requires_grad_(False)", "(x + layer(x.detach())[0])"), "tensorfloat32"),
    ("", CONVOLUTION, "tensorfloat32"),
    ("", CELL, "float32"),
    ("", LINEAR, "float32"),
    ("torch.backends.cudnn.rnn.fp32_precision = 'ieee'", LSTM, "float32"),
    ("", LINEAR, "float32"),
    ("", CONVOLUTION, "tensorfloat32"),
    ("torch.backends.cudnn.allow_tf32 = False", CONVOLUTION, "float32"),
    ("torch.set_float32_matmul_precision('high')", LINEAR, "tensorfloat32"),
    ("", CELL, "tensorfloat32"),
]


def test_tf32_counts_for_the_operations_that_ran_and_may_use_it(tmp_path):
    programs = [PROGRAM.format(setting=setting, layer=layer, call=call) for setting, (layer, call), _ in CASES]
    done = on_device("-c", DRIVER, Path(__file__).parents[1], tmp_path / "train.py", json.dumps(programs))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [precision for *_, precision in CASES]
