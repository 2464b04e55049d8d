"""Crashes that can't be cases: errors that get no finding, and those of compiled code."""

from dataclasses import replace

import pytest
from advice_names import unknown_names
from scripts import run_script
from support import write

PRELUDE = """\
import torch
from torch import nn
def mlp(): return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
x = torch.randn(6, 4)
"""


@pytest.mark.parametrize("source", ["None.data", "[1].grad", "assert False, 'scalar outputs'", "x @ x"])
def test_an_error_that_is_not_about_gradients_gets_no_finding(source, tmp_path):
    outcome = run_script(write(tmp_path / "train.py", PRELUDE + source))
    assert outcome.error and not outcome.findings


def test_watching_leaves_the_layers_classes_as_they_were(tmp_path):
    from torch import nn

    before = nn.ReLU.__init__
    outcome = run_script(write(tmp_path / "train.py", PRELUDE + "print(nn.ReLU6(True))\nnn.Dropout(2)"))
    assert nn.ReLU.__init__ is before
    assert outcome.stdout == "ReLU6(inplace=True)\n" and "dropout probability" in outcome.error


@pytest.mark.slow
@pytest.mark.one_torch
@pytest.mark.parametrize(
    ("kind", "says", "ending"),
    [
        (
            "stale-graph",
            "donated_buffer = False",
            "net(x).sum().backward()\nnet(x).sum().backward(retain_graph=True)  # blamed",
        ),
        (
            "cut-gradient",
            "without `torch.compile`",
            "(slope,) = torch.autograd.grad(net(x.requires_grad_()).sum(), x, create_graph=True); "
            "slope.sum().backward()  # blamed",
        ),
    ],
)
def test_an_error_of_a_compiled_backward(kind, says, ending, tmp_path):
    start = "torch.compiler.reset()\nnet = nn.Sequential(mlp(), nn.LayerNorm(4), nn.GELU())\n"
    start += "net = torch.compile(net, backend='aot_eager')\n"
    script = write(tmp_path / "train.py", PRELUDE + start + ending)
    (finding,) = run_script(script).alarms
    assert (finding.kind, says in " ".join(finding.help)) == (kind, True)
    assert script.read_text().split("\n")[finding.blame.line - 1].endswith("# blamed")


@pytest.mark.slow
def test_layers_that_are_built_under_a_watch_still_compile_script_and_pickle(tmp_path):
    source = """
import inspect, pickle
torch.compiler.reset()
net = nn.Sequential(mlp(), nn.ReLU(True), nn.Dropout(0.0, inplace=True))
building = torch.compile(lambda rows: nn.ELU(inplace=True)(net(rows) * 2), backend="eager", fullgraph=True)
def broken_up(rows):
    torch._dynamo.graph_break()
    return nn.ReLU6(inplace=True)(rows * 2)


in_parts = torch.compile(broken_up, backend="eager")
for each in (building, in_parts, torch.jit._script.script(net), pickle.loads(pickle.dumps(net))):
    print(each(x).sum().item())
print(inspect.signature(nn.Dropout))
"""
    script = write(tmp_path / "train.py", PRELUDE + source)
    watched, plain = run_script(script), run_script(script, None)
    assert (watched.error, watched.stdout, watched.findings) == (None, plain.stdout, [])


PROBE = """\
def probe(y, by):
    try:
        return torch.autograd.grad(y.sum(), by)[0]
    except RuntimeError:
        return None
slope = probe(mlp()(x), torch.ones(1, requires_grad=True))
"""


@pytest.mark.parametrize(
    ("ending", "severity"),
    [
        ("slope.norm()", "error"),
        ("torch.stack([slope])", "error"),
        ("if slope is None:\n    raise ValueError('no slope')", "error"),
        ("assert slope is not None", "error"),
        ("config = None\nconfig.rate", "note"),
        ("raise ValueError('no data')", "note"),
        ("print(slope, 1 / 0)", "note"),
    ],
)
def test_a_caught_error_is_an_error_only_if_the_program_fails_on_its_missing_result(ending, severity, tmp_path):
    outcome = run_script(write(tmp_path / "train.py", PRELUDE + PROBE + ending))
    assert outcome.error
    assert [(finding.kind, finding.severity) for finding in outcome.findings] == [("cut-gradient", severity)]


def test_the_check_of_advice_finds_a_name_that_its_line_lacks(tmp_path):
    source = PRELUDE + "def loss_of(y):\n    y += 1\n    return y.sum()\nloss_of(mlp()(x).exp()).backward()\n"
    (finding,) = run_script(write(tmp_path / "train.py", source)).findings
    files = {"train.py": source}
    assert any("`y = y + 1`" in text for text in finding.help) and unknown_names(finding, files) == []
    assert unknown_names(replace(finding, help=["use `y.clone()` on line 8."]), files) == [("y", 8)]
