"""The history of every step, measured on real training."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gradblame.ledger.series import Series
from gradblame.recorder.watch import Tracker, on
from gradblame.session.session import Session
from gradblame.settings import Options
from gradblame.trackers.guesses import Guesses
from gradblame.trackers.history import GradientLeftRange, History, LossLeftRange


class Heard(Tracker):
    needs = (History,)

    def __init__(self, watch):
        super().__init__(watch)
        self.events = []

    @on(LossLeftRange)
    def _loss(self, event):
        self.events.append(("loss", event.step, event.active is not None and len(event.active.graph.leaves)))

    @on(GradientLeftRange)
    def _gradient(self, event):
        self.events.append(("gradient", event.step, event.update is not None))


def watch_of(program, every_gradient=True):
    torch.manual_seed(0)
    session = Session(Options(figures=True, every_gradient=every_gradient), more=[Heard])
    session.start()
    try:
        result = program()
    finally:
        assert session.stop("finished").run.internal_errors == 0
    return session.watch, result


def values(series):
    return [value for _, value in series.recent]


@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize("scales", [False, True])
def test_every_step_has_its_whole_loss_its_gradient_and_its_rate(clips, scales):
    def program():
        net, truth = nn.Linear(8, 4), []
        optimizer, scaler = torch.optim.SGD(net.parameters(), 0.1), torch.amp.GradScaler("cpu", enabled=scales)
        for step in range(200):
            optimizer.param_groups[0]["lr"], total = 0.1 / (1 + step), 0.0
            for size in (3, 7, 10):
                loss = F.cross_entropy(net(torch.randn(size, 8)), torch.randint(4, (size,)), reduction="sum") / 20
                scaler.scale(loss).backward()
                total += loss.item()
            scaler.unscale_(optimizer)
            truth.append((total, math.hypot(net.weight.grad.norm(), net.bias.grad.norm()), 0.1 / (1 + step)))
            if clips:
                nn.utils.clip_grad_norm_(net.parameters(), 0.01)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        return truth

    watch, truth = watch_of(program, every_gradient=not clips)
    loss = watch.get(History).main
    assert [step for step, _ in loss.values.recent] == list(range(1, 201))
    for series, expected in zip(
        (loss.values, loss.updater.gradient, loss.updater.rate), zip(*truth, strict=True), strict=True
    ):
        assert values(series) == pytest.approx(expected, rel=1e-5)
    assert watch.get(Guesses).of(loss).loss == pytest.approx(math.log(4), rel=0.15)
    assert watch.get(Heard).events == []


def test_a_spike_in_an_untraced_step_is_announced_while_the_graph_lives():
    def program():
        net = nn.Linear(8, 1)
        optimizer = torch.optim.SGD(net.parameters(), 1e-9)
        for step in range(1, 200):
            optimizer.zero_grad()
            F.mse_loss(net(torch.randn(32, 8) * (1000 if step == 137 else 1)), torch.randn(32, 1)).backward()
            optimizer.step()

    assert watch_of(program, every_gradient=False)[0].get(Heard).events == [("loss", 137, 2), ("gradient", 137, True)]


def test_one_line_that_serves_two_optimizers_gives_two_losses():
    def program():
        weights = [nn.Parameter(torch.tensor(value)) for value in (1.0, 3.0)]
        optimizers = [torch.optim.SGD([weight], 1e-9) for weight in weights]
        for _ in range(100):
            for weight, optimizer in zip(weights, optimizers, strict=True):
                optimizer.zero_grad()
                weight.square().backward()
                optimizer.step()

    history = watch_of(program)[0].get(History)
    assert [values(loss.values) for loss in history.losses.values()] == [[1.0] * 100, [9.0] * 100]
    assert [values(each.gradient) for each in history.updaters.values()] == [[2.0] * 100, [6.0] * 100]


def test_updates_by_hand_have_a_history():
    def program():
        weight, truth = torch.ones(3, requires_grad=True), []
        for _ in range(30):
            truth.append(2 * weight.square().sum().item())
            for _ in range(2):
                weight.square().sum().backward()
            weight.data -= 0.01 * weight.grad
            weight.grad = None
        return truth

    watch, truth = watch_of(program)
    assert values(watch.get(History).main.values) == pytest.approx(truth)


def test_lbfgs_has_the_loss_at_the_start_of_each_step():
    def program():
        weight = nn.Parameter(torch.full((3,), 2.0))
        optimizer = torch.optim.LBFGS([weight], lr=0.01, max_iter=3)

        def closure():
            optimizer.zero_grad()
            loss = weight.cosh().sum()
            loss.backward()
            return loss

        return [optimizer.step(closure).item() for _ in range(70)]

    watch, truth = watch_of(program)
    assert values(watch.get(History).main.values) == pytest.approx(truth)


def labels(count):
    return (torch.rand(count) < 0.2).long()


@pytest.mark.parametrize(
    ("loss_of", "expected"),
    [
        (lambda out: F.cross_entropy(out, labels(64)), 0.5),
        (lambda out: F.cross_entropy(out, labels(64).index_fill(0, torch.arange(20), -100)) / 4, 0.125),
        (lambda out: F.cross_entropy(out.view(8, 8, 2).transpose(1, 2), labels(64).view(8, 8)), 0.5),
        (lambda out: F.binary_cross_entropy_with_logits(out[:, 0], labels(64).float()), 0.5),
        (lambda out: F.binary_cross_entropy(out[:, 0].sigmoid(), labels(64).float()), 0.5),
        (lambda out: F.mse_loss(out, 3 * torch.randn(64, 2) + torch.tensor([5.0, -5.0])), 9.0),
        (lambda out: F.mse_loss(out, torch.randn(64, 2), reduction="sum"), 128.0),
        (lambda out: F.huber_loss(out, torch.randn(64, 2), delta=100.0), 0.5),
        (lambda out: F.cross_entropy(out, labels(64)) + out.square().mean(), None),
        (lambda out: F.cross_entropy(out, labels(64), weight=torch.tensor([1.0, 4.0])), None),
        (lambda out: F.nll_loss(out, labels(64)), None),
        (lambda out: -F.cross_entropy(out, labels(64)), None),
    ],
)
def test_the_loss_of_the_best_constant(loss_of, expected):
    def program():
        net = nn.Linear(8, 2)
        optimizer = torch.optim.SGD(net.parameters(), 1e-4)
        for _ in range(40):
            optimizer.zero_grad()
            loss_of(net(torch.randn(64, 8))).backward()
            optimizer.step()

    watch = watch_of(program)[0]
    guess = watch.get(Guesses).of(watch.get(History).main)
    assert (guess and guess.loss) == (expected and pytest.approx(expected, rel=0.08))


def test_the_best_constant_of_a_long_run_does_not_depend_on_how_its_batches_vary():
    def program():
        bias = nn.Parameter(torch.zeros(2))
        optimizer = torch.optim.SGD([bias], 1e-9)
        labels = torch.arange(16) % 2
        for step in range(2500):
            optimizer.zero_grad()
            confidence = -20.0 if step % 8 == 0 else 3.0
            (3 * F.cross_entropy(bias + confidence * F.one_hot(labels), labels)).backward()
            optimizer.step()

    watch = watch_of(program)[0]
    assert watch.get(Guesses).of(watch.get(History).main).loss == pytest.approx(3 * math.log(2), rel=0.01)


def test_a_long_series_stays_small_and_keeps_its_peak():
    series = Series()
    for step in range(1, 50_001):
        series.add(step, 1e9 if step == 12_345 else 1.0)
    assert len(series.spans) + len(series.recent) <= 1024
    assert series.over(1, 50_000).high == (1e9, 12_345)
    assert (series.at(49_999), series.over(20_000, 30_000).mean) == (1.0, 1.0)
