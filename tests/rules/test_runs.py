"""What a report says when the run around a case changes: a comment, an early end, another optimizer."""

import re

import pytest
import torch
from casebook import case_named
from scripts import run_script
from torch import nn

from gradblame.render.terminal import format_summary
from gradblame.session.session import Session, Stop
from gradblame.settings import Options


@pytest.fixture
def run(tmp_path):
    def run_case(name, level="normal", edit=lambda source: source):
        case = case_named(name)
        script = case.write(tmp_path / str(len(list(tmp_path.iterdir())))) / ("broken.py" if case.kind else "fixed.py")
        script.write_text(edit(script.read_text()))
        return run_script(script, level)

    return run_case


def verdicts(findings):
    return [(finding.kind, finding.severity) for finding in findings]


def test_a_comment_silences_its_own_kind_only(run):
    def ignoring(kind):
        return lambda source: source.replace(".backward()", f".backward()  # gradblame: ignore[{kind}]")

    assert run("zero-grad-never-called", edit=ignoring("stale-grad")).findings == []
    (finding,) = run("zero-grad-never-called", edit=ignoring("stale-grads")).findings
    assert "'stale-grad'?" in finding.notes[-1]


def test_a_layer_with_no_gradient_gets_its_line_only_if_it_runs(run):
    name = "pooler-runs-and-is-not-used"
    (note,) = run(name).findings
    assert [event.code.strip() for event in note.events if event.blamed] == ["pooled = self.pooler(hidden)"]
    unused = "nn.init.zeros_(self.pooler.bias)"
    (note,) = run(name, edit=lambda source: source.replace("self.pooler(hidden)", unused)).findings
    assert note.blame is None and "may not use them" in note.message


TWO_LINES = """
import gradblame, torch
from torch import nn

class Net(nn.Sequential):
    def forward(self, rows):
        return self[1](
            self[0](rows).detach()
        ){comment}

net, x = Net(nn.Linear(4, 4), nn.Linear(4, 4)), torch.randn(16, 4)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(8):
    optimizer.zero_grad()
    net(x).pow(2).mean().backward()
    optimizer.step()
print(gradblame.check_gradients(net, x).ok)
"""


@pytest.mark.parametrize(
    ("comment", "kinds", "printed"),
    [("", ["cut-gradient"], "False\n"), ("  # gradblame: ignore[cut-gradient]", [], "True\n")],
)
def test_a_comment_on_a_statements_last_line_silences_the_watch_and_the_check(tmp_path, comment, kinds, printed):
    (tmp_path / "train.py").write_text(TWO_LINES.format(comment=comment))
    outcome = run_script(tmp_path / "train.py")
    assert ([found.kind for found in outcome.alarms], outcome.stdout) == (kinds, printed)


def test_weights_that_may_learn_later_are_only_a_note_if_the_run_is_cut_short(run):
    outcome = run("features-through-numpy", edit=lambda source: source + "raise KeyError\n")
    assert verdicts(outcome.findings) == [("cut-gradient", "note")]


def test_a_run_that_a_limit_ends_still_warns():
    first, second = nn.Linear(2, 2), nn.Linear(2, 1)
    session = Session(Options(steps=3))
    session.start()
    try:
        optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], 0.1)
        with pytest.raises(Stop):
            for _ in range(9):
                optimizer.zero_grad()
                second(first(torch.ones(2)).detach()).sum().backward()
                optimizer.step()
    finally:
        report = session.stop("steps")
    assert verdicts(report.findings) == [("cut-gradient", "warning")]


@pytest.mark.parametrize(
    ("name", "moved", "weights"),
    [
        ("clip-after-unscaling", 4, 4),
        ("backbone-left-out-of-the-optimizer", 4, 8),
        ("updates-that-cancel-in-a-sum", 1, 1),
    ],
)
def test_the_summary_says_how_many_weights_moved(run, name, moved, weights):
    report = run(name).report
    assert (report.run.moved, report.run.weights) == (moved, weights)
    assert re.search(rf"\b{moved} of {weights} ", format_summary(report))


def test_at_level_light_the_summary_claims_nothing_about_moves(run):
    report = run("clip-after-unscaling", "light").report
    assert report.run.moved is None and "moved" not in format_summary(report)


def test_an_idle_optimizer_over_weights_of_the_same_shapes_hides_nothing(run):
    """As one from a notebook's earlier cell."""
    earlier = torch.optim.SGD(nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 4)).parameters())
    report = run("backbone-left-out-of-the-optimizer").report
    assert (verdicts(report.findings), report.run.moved, report.run.weights) == ([("lost-update", "note")], 4, 8)
    del earlier


def test_a_weight_that_starts_at_the_bound_of_a_clamp_is_reported_only_where_it_is_stuck(run):
    """Releases of torch differ in the gradient at the bound."""
    bound = torch.zeros((), requires_grad=True)
    is_stuck = not torch.autograd.grad(bound.clamp(min=0), bound)[0]
    case = case_named("width-starts-outside-its-clamp")
    outcome = run(case.name, edit=lambda source: source.replace("-x[0].abs()", "torch.full((4,), 0.1)"))
    blamed = [(found.kind, (found.blame.file, found.blame.line) in case.labelled("blame")) for found in outcome.alarms]
    assert blamed == [("cut-gradient", True)] * is_stuck
