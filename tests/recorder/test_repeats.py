"""While a training repeats itself the stamps are off. Its nodes still have their lines, and never a wrong one."""

import ast
import random
import sys
import textwrap

import pytest
import torch
from scripts import run_script
from support import write

from gradblame.compat.monitoring import CAN_MONITOR

pytestmark = pytest.mark.skipif(not CAN_MONITOR, reason="needs Python 3.12")

# `made(h)` keeps the node with the line that calls it. `judge()` compares that line with the watch's answer.
LOOP = """\
import collections, sys, threading, torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from gradblame.compat.nodes import ANOMALY_KEY, STAMP_KEY, made_at

first, body, head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD(nn.ModuleList([first, body, head]).parameters(), 1e-3)
nodes, counts, kept = [], collections.Counter(), []

def made(tensor):
    nodes.append((tensor.grad_fn, sys._getframe(1).f_lineno))
    return tensor

def judge():
    for node, line in nodes:
        stack = made_at(node)
        found = getattr(getattr(stack, "site", None), "line", None)
        is_stamped = bool({{ANOMALY_KEY, STAMP_KEY}} & node.metadata.keys())
        # With no branch, which would be new code.
        counts["by order"] += (found == line) & (not is_stamped)
        counts["unknown"] += found is None
        counts["wrong"] += found not in (None, line)
    nodes.clear()

{setup}
for step in range({steps}):
    h = made(first(torch.randn(3, 4)))
{forward}
    loss = made(head(h).square().mean())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
{after}
print(dict(counts))
"""


def source_of(forward, setup="", after="judge()", steps=120):
    forward, after = (textwrap.indent(textwrap.dedent(each), "    ") for each in (forward, after))
    return LOOP.format(forward=forward, after=after, setup=textwrap.dedent(setup), steps=steps)


def counts_of(folder, *source, level="normal", **options):
    outcome = run_script(write(folder / "train.py", source_of(*source)), level, **options)
    assert outcome.error is None
    counts = ast.literal_eval(outcome.stdout)
    return [counts.get(name, 0) for name in ("by order", "unknown", "wrong")]


KNOWN = {
    "the same step": "h = made(body(h).tanh())",
    "a new branch": "h = made(h.tanh())\nif step >= 100:\n    h = made(h.tanh())\nh = made(body(h))",
    "a new branch on an old line": "h = made(h.sin())\nh = made(h.tanh()) if step == 100 else h\nh = made(body(h))",
    "another branch with as many nodes": "if step < 100:\n    h = made(h.tanh())\nelse:\n    h = made(h.tanh())",
    "a branch that stops": "if step < 100:\n    h = made(h.sin())\nh = made(body(h))",
    "a loop that ends early": "for _ in range(3 - (step == 100)):\n    h = made(body(h))\nh = made(h.sin())",
    "a branch in every third step": "if step % 3:\n    h = made(h.tanh())\nh = made(body(h))",
    "two passes in a step": "made(body(h.detach()).sin().sum()).backward()\nh = made(h.sin())",
    "a gradient penalty": "h = made(h * torch.autograd.grad(made(body(h).sin()).sum(), h, create_graph=True)[0])",
    "a checkpoint": "for how in (True, False):\n    h = made(checkpoint(body, h, use_reentrant=how))",
    "new code in a pass": "h.register_hook(lambda g: g.clone() if step == 100 else None)\nh = made(body(h))",
    "the user's anomaly mode": "torch.autograd.set_detect_anomaly(100 <= step < 103)\nh = made(body(h))",
    "a new model, and then a new branch": """
        if step == 20:
            body = nn.Linear(4, 4)
            optimizer = torch.optim.SGD(nn.ModuleList([first, body, head]).parameters(), 1e-3)
        h = made(body(h))
        if step >= 100:
            h = made(h.sin())
    """,
    "two layers in turn": "h = made((body, first)[step % 2](h))",
    "an evaluation": "if step == 100:\n    with torch.no_grad():\n        body(h)\nh = made(body(h))",
}


@pytest.mark.parametrize("forward", KNOWN.values(), ids=KNOWN)
def test_each_node_has_its_line(tmp_path, forward):
    by_order, unknown, wrong = counts_of(tmp_path, forward)
    assert by_order > 50 and (unknown, wrong) == (0, 0)


IRREGULAR = {
    "two branches with as many nodes": "if step % 3:\n    h = made(h.tanh())\nelse:\n    h = made(h.tanh())",
    "many lengths": "for _ in range(step % 20):\n    h = made(h.tanh())",
    "another thread": "worker = threading.Thread(target=lambda: made(body(h)))\nworker.start()\nworker.join()",
}


@pytest.mark.parametrize("forward", IRREGULAR.values(), ids=IRREGULAR)
def test_an_irregular_training_keeps_its_stamps(tmp_path, forward):
    assert counts_of(tmp_path, forward) == [0, 0, 0]


@pytest.mark.parametrize("options", [{"level": "deep"}, {"focus": 110}], ids=["deep", "focus"])
def test_so_does_one_that_is_looked_at_closely(tmp_path, options):
    assert counts_of(tmp_path, "h = made(body(h))", **options) == [0, 0, 0]


def test_and_one_that_another_tool_follows(tmp_path):
    sys.monitoring.use_tool_id(3, "a coverage tool")
    try:
        assert counts_of(tmp_path, "h = made(body(h))") == [0, 0, 0]
    finally:
        sys.monitoring.free_tool_id(3)


VISITORS = {
    "a thread": "threading.Thread(target=list).start()",
    "a profiler": "__import__('cProfile').Profile().runcall(list)",
    "a debugger": "debugger = __import__('bdb').Bdb(); debugger.set_trace(); debugger.set_continue()",
}


@pytest.mark.parametrize("visit", VISITORS.values(), ids=VISITORS)
def test_new_code_is_still_noticed_after_another_tool_has_come_and_gone(tmp_path, visit):
    forward = f"if step == 25:\n    {visit}\n{KNOWN['another branch with as many nodes']}"
    assert counts_of(tmp_path, forward)[1:] == [0, 0]


def random_forward(seed):
    draw = random.Random(seed)
    late = draw.randrange(70, 110)
    conditions = [f"step {sign} {late}" for sign in ("==", "!=", "<", ">=")] + ["step % 2", "step % 5"]
    openings = [f"if {each}:" for each in conditions] + [f"for _ in range(2 + ({each})):" for each in conditions]
    operations = ["h.tanh()", "h.sin()", "h.cos()", "body(h)", "first(h)", "h * 0.9", "h + 0.1", "h.relu()"]
    lines = [f"h = made({each})" for each in draw.sample(operations, 5)]
    for at in draw.sample(range(5), 2):
        lines[at] = f"{draw.choice(openings)}\n    {lines[at]}"
    return "\n".join(lines)


def test_no_node_of_a_random_program_gets_a_wrong_line(tmp_path):
    totals = [counts_of(tmp_path, random_forward(seed)) for seed in range(30)]
    by_order, unknown, wrong = map(sum, zip(*totals, strict=True))
    assert wrong == 0 and by_order > 20 * unknown and by_order > 1000


def test_a_crash_whose_lines_cannot_be_told_asks_for_focus_and_that_finds_them(tmp_path):
    forward = """
        if step < 100:
            h = h.sin()
        h = body(h).exp()
        if step < 100:
            h = h.clone()
        h += 1
    """
    source = source_of(forward)
    script = write(tmp_path / "train.py", source)
    (finding,) = run_script(script).alarms
    assert finding.blame is None and "--focus 101" in " ".join(finding.rerun)
    (finding,) = run_script(script, focus=101).alarms
    assert source.splitlines()[finding.blame.line - 1].strip() == "h += 1"


def test_a_flood_of_new_code_ends_the_monitoring(tmp_path):
    forward = 'if step == 60:\n    exec("x = 1\\n" * 110_000)\n    assert not sys.monitoring.get_tool(4)'
    by_order, unknown, wrong = counts_of(tmp_path, forward, "", "nodes.clear() if step < 60 else judge()")
    assert by_order <= 1 and (unknown, wrong) == (0, 0)


LEAKS = {
    "by new code": "if step > 100:\n    kept.append(loss)",
    "by code that stops": "kept.append(loss)\nif step < 100:\n    kept.clear()",
    "in every fifth step": "if step > 100 and step % 5 == 0:\n    kept.append(h)",
}


@pytest.mark.parametrize("after", LEAKS.values(), ids=LEAKS)
def test_a_leak_that_begins_late_is_found(tmp_path, after):
    script = write(tmp_path / "train.py", source_of("h = body(h).tanh()", after=f"nodes.clear()\n{after}", steps=450))
    assert [each.kind for each in run_script(script).alarms] == ["graph-leak"]


def test_the_results_are_those_of_the_plain_run_and_nothing_stays_on(tmp_path):
    after = "if step == 119:\n    print(loss.item(), torch.is_anomaly_enabled())\nnodes.clear()"
    script = write(tmp_path / "train.py", source_of("h = nn.functional.dropout(body(h))", after=after))
    plain, watched = run_script(script, None), run_script(script)
    assert (watched.stdout, watched.random_state) == (plain.stdout, plain.random_state)
    assert not any(map(sys.monitoring.get_tool, range(6)))
    assert torch.ones(1, requires_grad=True).sin().grad_fn.metadata == {}
