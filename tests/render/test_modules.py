"""The figures of each module: measured on real training, and shown as a table and as plots."""

import pytest
import torch
from recorder.rig import outcome, watched
from torch import nn

from gradblame.render.html import render_page
from gradblame.render.modules import fold, format_modules
from gradblame.report.codec import from_json, to_json
from gradblame.report.model import ModuleRow, Report, Run, Sample


def report_of(rows):
    return Report(Run("normal", 10, "finished"), modules=rows)


def sound(name, **figures):
    usual = {"optimizer": "opt", "lr": 0.01, "grad_norm": 0.1, "update_ratio": 0.001}
    return ModuleRow(name, 100, **usual | figures, start=Sample(0, 0.01, 0.1, 0.001))


def test_the_figures_are_those_of_the_training():
    true = {}
    with watched(figures=True) as session:
        model = nn.Sequential(nn.Linear(4, 8).requires_grad_(False), nn.Linear(8, 3))
        sgd = torch.optim.SGD(model[1].parameters(), 0.1)
        for step in range(1, 101):
            sgd.zero_grad()
            loss = model(torch.randn(5, 4)).square().mean()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1e-4 if step % 4 == 0 else 1e4)
            grad = torch.cat([param.grad.flatten() for param in model[1].parameters()]).norm()
            size = torch.cat([param.detach().flatten() for param in model[1].parameters()]).norm()
            true[step] = loss.item(), grad.item(), (0.1 * grad / size).item()
            sgd.step()
    frozen, trained = session.result.modules
    assert (trained.name, trained.parameters, trained.optimizer, trained.lr) == ("model.1", 27, "sgd", 0.1)
    assert (frozen.name, frozen.parameters, frozen.frozen) == ("model.0", 40, True)
    assert trained.clipped == pytest.approx(0.25, abs=0.01)
    assert trained.samples[-1].step > 85
    for sample in trained.samples:
        assert (sample.grad_norm, sample.update_ratio) == pytest.approx(true[sample.step][1:], rel=0.02)
    (losses,) = session.result.losses
    assert losses.values == [true[step][0] for step in losses.steps]
    assert from_json(to_json(session.result)) == session.result


class UsesGradientsAsScratch(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {"lr": 0.01})

    def step(self):
        for param in self.param_groups[0]["params"]:
            param.data.sub_(param.grad.data.sign_(), alpha=0.01)


def test_gradients_are_measured_before_an_optimizer_overwrites_them():
    true = {}
    with watched(figures=True, every_gradient=True) as session:
        model = nn.Linear(4, 3)
        optimizer = UsesGradientsAsScratch(model.parameters())
        for step in range(1, 81):
            optimizer.zero_grad()
            (model(torch.randn(5, 4)).square().mean() * (1e3 if step == 70 else 0.01)).backward()
            true[step] = torch.cat([param.grad.flatten() for param in model.parameters()]).norm().item()
            optimizer.step()
    (row,), (curves,) = session.result.modules, session.result.updates
    assert [each.grad_norm for each in row.samples] == pytest.approx([true[each.step] for each in row.samples], 0.01)
    assert curves.grad_norm.values == pytest.approx([true[step] for step in curves.grad_norm.steps], 0.01)
    assert len(row.samples) > 20 and 70 in curves.grad_norm.steps


def test_a_frozen_layer_that_is_built_again_counts_once_and_the_rate_is_the_latest():
    with watched(figures=True) as session:
        for _ in range(2):
            model = nn.Sequential(nn.Linear(4, 8).requires_grad_(False), nn.Linear(8, 3))
            sgd = torch.optim.SGD(model[1].parameters(), 0.1)
            for step in range(10):
                sgd.param_groups[0]["lr"] = 0.1 - 0.01 * step
                sgd.zero_grad()
                model(torch.randn(5, 4)).square().mean().backward()
                sgd.step()
    frozen, trained = session.result.modules
    assert (frozen.parameters, trained.now.lr) == (40, 0.01)


def test_the_plotted_loss_is_without_the_loss_scale_and_measuring_changes_nothing():
    losses = []

    def program():
        model, scaler = nn.Linear(200, 50), torch.amp.GradScaler("cpu")
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(4):
            optimizer.zero_grad()
            losses.append(model(torch.randn(2, 200)).square().mean())
            scaler.scale(losses[-1]).backward()
            losses[-1] = losses[-1].item()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_value_(model.parameters(), 1e-3)
            scaler.step(optimizer)
            scaler.update()
        return model.state_dict()

    assert outcome(program)[0] == outcome(program, watched(figures=True))[0]
    with watched(figures=True) as session:
        program()
    assert (session.result.losses[0].values, session.result.modules[0].clipped) == (losses[-4:], 1.0)


@pytest.mark.parametrize(
    ("figures", "remark"),
    [
        ({"grad_norm": 0.0}, "no gradient"),
        ({"optimizer": None, "update_ratio": 0.0}, "no optimizer"),
        ({"lr": 0.0}, "lr is 0"),
        ({"update_ratio": 0.0}, "doesn't move"),
        ({"update_ratio": 2.0}, "huge updates"),
        ({"grad_norm": 1e-9, "update_ratio": 1e-10}, "tiny gradient"),
        ({"grad_norm": 1e-9}, ""),
        ({"grad_norm": 1e4}, "huge gradient"),
        ({"clipped": 1.0}, ""),
        ({"optimizer": None, "clipped": 0.3}, ""),
    ],
)
def test_odd_rows_are_marked(figures, remark):
    assert [row.remark for row in fold([sound("a"), sound("b"), sound("c", **figures)])] == ["", "", remark]


def test_a_large_model_with_adapters_fits_one_screen_and_keeps_its_odd_row():
    parts = ("q", "k", "v", "o", "up", "down")
    layers = [f"model.layers.{number}.{part}" for number in range(80) for part in parts]
    frozen = [ModuleRow(f"{layer}.base", 10**7, frozen=True) for layer in layers]
    adapters = [sound(f"{layer}.lora", grad_norm=0.1 * (layer != "model.layers.17.v")) for layer in layers]
    lines = format_modules(report_of([*frozen, *adapters])).splitlines()
    assert len(lines) <= 26
    assert [line.split()[1] for line in lines if line.startswith("!")] == ["model.layers.17.v.lora"]
    assert sum("frozen" in line for line in lines) == 1
    assert sum(".lora" in line for line in lines) == 7


def test_a_modules_name_stays_text():
    samples = [Sample(step, 0.1, step - 1.0, 1e-3) for step in (1, 2, 3)]
    report = report_of([sound(name, samples=samples) for name in ("<script>\x1b[2J", "other")])
    page = render_page(report)
    assert "<script>" not in page and page.count("&lt;script&gt;") == 3
    assert "\x1b" not in format_modules(report)


def test_a_report_without_figures_says_why():
    assert "--table" in format_modules(report_of([]))
