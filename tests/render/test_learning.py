"""What the summary, the table and the page say of real runs that learn, and of runs that don't."""

import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from recorder.rig import watched
from torch import nn

import gradblame
from gradblame.render.html import render_page
from gradblame.render.learning import number
from gradblame.render.modules import fold, format_modules
from gradblame.render.terminal import format_summary
from gradblame.report.codec import to_json
from gradblame.report.files import read_report
from gradblame.report.model import Finding, ModuleRow, Report, Run


def mlp(depth=2, activation=nn.ReLU):
    return nn.Sequential(*[each for _ in range(depth) for each in (nn.Linear(16, 16), activation())], nn.Linear(16, 4))


def classify(make=mlp, steps=250, lr=0.1, shuffled=False, before_step=lambda net, step: None):
    """The report, without its findings: the summary and the table must be true where no rule fires."""
    torch.manual_seed(0)
    with watched(figures=True) as session:
        net = make()
        optimizer = torch.optim.SGD(net.parameters(), lr)
        for step in range(1, steps + 1):
            before_step(net, step)
            batch = torch.randn(64, 16)
            optimizer.zero_grad()
            F.cross_entropy(net(batch), (torch.randn(64, 4) if shuffled else batch[:, :4]).argmax(1)).backward()
            optimizer.step()
    return replace(session.result, findings=[])


def marks(report):
    return {each.row.name: each.remark for each in fold(report.modules) if each.remark}


def kill_at(when):
    return lambda net, step: net[2].bias.data.fill_(-1e3) if step == when else None


def test_a_run_that_learns():
    report = classify()
    said = r"gradblame: no faults .* went from 1\.\d+ to about 0\.\d+; guessing the label frequencies gives 1\.3"
    assert re.match(said, format_summary(report))
    assert marks(report) == {}


def test_a_long_run_that_learns_nothing_says_so_first_and_a_short_one_later():
    opening = "gradblame: after 250 steps, the model is no better than guessing the label frequencies."
    assert format_summary(classify(shuffled=True)).startswith(opening)
    short = format_summary(classify(shuffled=True, steps=20))
    assert short.startswith("gradblame: no faults found") and "which is no better than guessing" in short


def test_a_run_in_which_no_weight_moved_says_so_first():
    assert format_summary(classify(lr=0.0, steps=5)).startswith("gradblame: no weight moved in 5 steps.")


def test_layers_that_die_late_are_marked_and_the_summary_says_what_was_lost():
    report = classify(steps=400, before_step=kill_at(300))
    assert marks(report) == {"net.0": "no gradient", "net.2": "no gradient"}
    assert all(300 <= row.zero_since < 335 and row.start.grad_norm for row in report.modules[:2])
    assert re.search(r"no better than guessing.* It was 0\.\d+ near step 2\d\d", format_summary(report))


def test_vanishing_gradients_mark_the_first_layers_and_not_the_last():
    found = marks(classify(lambda: mlp(10, nn.Sigmoid), steps=30))
    assert found["net.0"] == "tiny gradient" and not {"net.16", "net.18", "net.20"} & found.keys()


def test_the_worst_gradient_has_the_step_of_a_spike():
    def scale(net, step):
        net[0].bias.data += 1e4 * {137: 1, 138: -1}.get(step, 0)

    report = classify(lr=1e-9, before_step=scale)
    assert {row.highest.step for row in report.modules} == {137}
    assert "in step 137" in format_summary(report) and marks(report).keys() <= {"net.0", "net.2", "net.4"}


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(16, 4).requires_grad_(False)
        self.down, self.up = nn.Linear(16, 2, bias=False), nn.Linear(2, 4, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, batch):
        return self.base(batch) + self.up(self.down(batch))


@pytest.mark.parametrize("steps", [2, 3, 100])
def test_an_adapter_that_starts_at_zero_is_not_marked(steps):
    report = classify(Adapted, steps)
    assert ([row.name for row in report.modules], marks(report)) == (["net.base", "net.down", "net.up"], {})


class Experts(nn.ModuleList):
    def forward(self, batch):
        return self[int(batch[0, 0] > 0.5)](batch)


def test_a_module_that_only_some_steps_use_is_not_marked():
    assert marks(classify(lambda: Experts([nn.Linear(16, 4), nn.Linear(16, 4)]))) == {}


def test_two_players_get_two_losses_no_verdict_and_rows_though_one_seldom_steps():
    torch.manual_seed(0)
    with watched(figures=True) as session:
        maker, judge = nn.Linear(2, 2), nn.Linear(2, 1)
        for_maker, for_judge = (torch.optim.SGD(each.parameters(), 0.01) for each in (maker, judge))
        for step in range(300):
            for_judge.zero_grad()
            F.softplus(-judge(torch.randn(8, 2))).mean().backward()
            F.softplus(judge(maker(torch.randn(8, 2)).detach())).mean().backward()
            for_judge.step()
            if step % 5 == 4:
                for_maker.zero_grad()
                F.softplus(-judge(maker(torch.randn(8, 2)))).mean().backward()
                for_maker.step()
    report = session.result
    assert [len(curve.steps) for curve in report.losses] == [300, 60]
    assert report.losses[0].now == pytest.approx(1.4, abs=0.3)
    assert format_summary(report).startswith("gradblame: no faults found")
    assert [row.now.step > 270 and row.now.update_ratio > 0 for row in report.modules] == [True, True]


def test_an_update_by_hand_is_measured_over_one_step():
    with watched(figures=True) as session:
        weight = torch.ones(4, requires_grad=True)
        for _ in range(100):
            weight.square().sum().backward()
            weight.data -= 0.005 * weight.grad
            weight.grad = None
    (row,) = session.result.modules
    assert (row.name, row.now.update_ratio, marks(session.result)) == ("weight", pytest.approx(0.01), {})


def test_a_weight_that_is_frozen_again_before_its_update_has_moved():
    with watched() as session:
        net = nn.Linear(5, 1)
        optimizer = torch.optim.Adam(net.parameters())
        for batch in torch.randn(5, 4, 5):
            optimizer.zero_grad()
            net.requires_grad_(True)(batch).square().mean().backward()
            net.requires_grad_(False)
            optimizer.step()
    assert (session.result.run.moved, session.result.run.weights) == (2, 2)


def test_the_page_marks_a_findings_step_and_draws_no_empty_chart():
    report = classify(before_step=kill_at(150))
    page = render_page(replace(report, findings=[Finding("non-finite", "error", "it broke", step=150)]))
    assert re.findall(r"<h1>(.*?)</h1>", page, re.S) == ["error: it broke"]
    titles = re.findall(r"<figcaption><b>([a-z ]+[a-z])", page)
    assert titles == ["loss at tests", "norm of the whole gradient", "gradient norm of each layer", "update"]
    assert page.count("non-finite, step 150") == 4 and 'class="gb-zero"' in page
    assert "<figure" not in render_page(classify(steps=1))


@pytest.mark.parametrize("width", [60, 100])
def test_no_name_is_cut(width):
    names = [f"model.base_model.model.layers.{at}.{part}.lora_A.default" for at in (0, 1) for part in ("q", "a" * 40)]
    report = Report(Run("normal", 1, "finished"), modules=[ModuleRow(name, 1, "opt") for name in names])
    words = format_modules(report, width).split()
    assert [word for word in words if "lora" in word] == [name.removeprefix("model.base_model.model") for name in names]
    assert "model.base_model.model." in words


def test_a_large_model_gives_a_small_report():
    report = classify(
        lambda: nn.Sequential(*[nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16)) for _ in range(60)]), 90
    )
    assert len(report.modules) == 120 and [row.name for row in report.layers[:1]] == ["net.0 and 1 more"]
    assert max(len(to_json(report)), len(render_page(report))) < 700_000


def test_a_watch_block_gives_the_same_table_and_page(tmp_path):
    with gradblame.watch() as block:
        net = mlp()
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for batch in torch.randn(70, 8, 16):
            optimizer.zero_grad()
            net(batch).square().mean().backward()
            optimizer.step()
        assert "in 70 steps" in repr(block.report)
    block.report.save(tmp_path / "r.json")
    block.report.save(tmp_path / "r.html")
    assert format_modules(read_report(tmp_path / "r.json")).split()[:30] == repr(block.report).split()[:30]
    assert "gb-heat" in block.report._repr_html_() and "<svg" in (tmp_path / "r.html").read_text()
    with pytest.raises(ValueError, match="must end in"):
        block.report.save(tmp_path / "r.txt")


def test_numbers():
    values = [0, 0.09123, -1.5, 999.7, 12345.6, 2.5e12, 1e-5]
    assert list(map(number, values)) == ["0", "0.0912", "-1.5", "1,000", "12,346", "2.5e12", "1e-5"]


def test_after_many_cells_the_summary_and_the_table_describe_the_last():
    cell = """
optimizer = torch.optim.SGD(net.parameters(), rate)
for _ in range(30):
    optimizer.zero_grad()
    (net(torch.zeros(1, 2)).sum() * 1e-3 + level).backward()
    optimizer.step()
"""
    with watched(figures=True) as session:
        for level in range(10, 22):
            net = nn.Linear(2, 2)
            exec(compile(cell, f"cell{level}.py", "exec"), {"torch": torch, "net": net, "level": level, "rate": level})
    assert session.result.losses[-1].start == pytest.approx(21, abs=0.01) and len(session.result.losses) == 8
    assert [(row.name, row.parameters, row.lr) for row in session.result.modules] == [("net", 6, 21)]


def test_targets_that_drift_are_not_compared_with_a_guess():
    with watched() as session:
        net = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(net.parameters(), 1e-3)
        for step in range(250):
            optimizer.zero_grad()
            F.mse_loss(net(torch.randn(32, 4)), torch.randn(32, 1) + step / 50).backward()
            optimizer.step()
    assert session.result.losses[0].guess is None
