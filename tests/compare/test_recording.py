"""What a recording holds, for programs that are hard to follow."""

import pytest
import torch
from recorder.rig import watched
from recordings import compare_texts, record_script

from gradblame.compare.comparison import compare
from gradblame.session.session import Stop

SETUP = """
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
x = torch.randn(8, 4)
"""
SGD = "opt = torch.optim.SGD(net.parameters(), lr=0.1)\n"
LEARN = "net.zero_grad(); net(x).square().mean().backward()"
# What comes before the loop, and its body.
STEPS = {
    "micro-batches by hand": (
        "",
        "net.zero_grad(); [net(part).square().mean().backward() for part in x.chunk(4)]\n"
        "    for weight in net.parameters(): weight.data -= 0.1 * weight.grad",
    ),
    "through NumPy": (
        "",
        f"{LEARN}\n    for weight in net.parameters(): weight.detach().numpy()[...] -= 0.1 * weight.grad.numpy()",
    ),
    "shared weights": (
        SGD + "other = torch.optim.SGD(net[0].parameters(), lr=0.1)\n",
        f"{LEARN}; opt.step(); {LEARN}; other.step()",
    ),
    "a new optimizer each time": ("", f"{LEARN}; torch.optim.SGD(net.parameters(), lr=0.1).step()"),
    "a skipped update": (
        SGD + "scaler = torch.amp.GradScaler('cpu')\n",
        "net.zero_grad(); scaler.scale(net(x).mean() * (1e38 if step == 1 else 1)).backward()\n"
        "    scaler.step(opt); scaler.update()",
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_steps_mean_the_same_as_under_run(name, tmp_path):
    before, body = STEPS[name]
    script, done = tmp_path / "train.py", tmp_path / "done.txt"
    script.write_text(
        f"{SETUP}{before}for step in range(9):\n    {body}\n    open({str(done)!r}, 'w').write(str(step))"
    )
    with pytest.raises(Stop), watched(steps=3) as session:
        exec(compile(script.read_text(), str(script), "exec"), {})
    assert (session.result.run.steps, done.read_text()) == (3, "2")
    recording = record_script(script, steps=3)
    assert recording.processes[0].steps[-1].number == 3
    # An update through NumPy is noticed only at the next pass.
    assert done.read_text() == ("3" if name == "through NumPy" else "2")
    assert compare(recording, recording).verdict.startswith("the same up to rounding in 3 steps")


def test_each_update_of_a_shared_weight_is_compared_and_has_the_number_of_its_step(tmp_path):
    before, body = STEPS["shared weights"]
    old = f"{SETUP}{before}for step in range(9):\n    {body}\n"
    finding = compare_texts(tmp_path, old, old.replace("; other.step()", "; net(x).sum().backward(); other.step()"))
    assert (finding.finding.step, finding.finding.names[0].split(".")[-2]) == (1, "0")


ODD_MODULE = """
class Odd(nn.Module):
    def parameters(self):
        raise AssertionError
    def forward(self, x):
        return x.reshape(Shape((8, 4))) + torch.zeros(4)
class Shape(tuple):
    def __repr__(self):
        raise AssertionError
net.insert(0, Odd())
"""
SETTINGS = {
    "a profiler": "",
    "a subclass of Tensor": "class Image(torch.Tensor): ...\nx.as_subclass(Image).sum()\n",
    "a long preparation": "for _ in range(300): x + 1\n",
    "swapped parameters": "torch.__future__.set_swap_module_params_on_conversion(True)\nnet.double().float()\n",
    "an expanded tensor": "net[0].bias[:1].expand(10**12)[:3].sum()\n",
    "overridden methods": ODD_MODULE,
}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_first_steps_values_are_recorded_in_any_setting(name, tmp_path, monkeypatch):
    monkeypatch.setattr("gradblame.recorder.tracer._MOST_CALLS_WITHOUT_PASS", 200)
    setting, learn = SETTINGS[name], f"{LEARN}; opt.step()"
    if name == "a profiler":
        learn = f"with torch.profiler.profile(): {learn}"
    (tmp_path / "train.py").write_text(f"{SETUP}{SGD}{setting}{learn}\n")
    try:
        (process,) = record_script(tmp_path / "train.py").processes
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    operations = [value.operation for value in process.steps[0].values if value.gradient]
    assert operations == ["linear", "tanh", "linear", "square", "mean"]
    assert all(weight.made is not None for weight in process.weights)
    assert [bool(change.gradient and change.update.norm) for change in process.steps[0].changes] == [True] * 4


def test_a_program_whose_weights_cannot_be_read_is_stopped_too(tmp_path):
    weight = "class Shard(torch.Tensor): ...\nw = nn.Parameter(torch.ones(4).as_subclass(Shard))\n"
    loop = "opt = torch.optim.SGD([w], lr=0.1)\nfor step in range(50): (x @ w).sum().backward(); opt.step()\n"
    (tmp_path / "train.py").write_text(f"{SETUP}{weight}{loop}raise AssertionError")
    recording = record_script(tmp_path / "train.py")
    assert "can't be read" in compare(recording, recording).reason
