"""Tests that test_devices.py runs under the stand-in. The last leaves the device unusable."""

import device_standin
import pytest
import torch
import torch.nn.functional as F
from recorder.rig import watched
from torch import nn

from gradblame.compat import tensors
from gradblame.kinds.non_finite.evidence.finite_checks import LOSSES_PER_READ
from gradblame.render.terminal import format_summary


def train(loss_of, steps, scaler=None, **options):
    torch.manual_seed(0)
    with watched(**options) as session:
        model = nn.Linear(4, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(1, steps + 1):
            loss = loss_of(model, torch.randn(8, 4, device="cuda"), step)
            optimizer.zero_grad()
            if scaler is None:
                loss.backward()
                optimizer.step()
            else:
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
    return session.result


def blamed_code(finding):
    return next(event.code[event.column : event.end_column] for event in finding.events if event.blamed)


def divides_by_zero_at(when):
    return lambda model, batch, step: (model(batch) / torch.full((8, 1), float(step != when), device="cuda")).mean()


@pytest.mark.parametrize("steps", [81, 300])
def test_on_every_device_a_late_nan_gets_its_exact_step(steps):
    (found,) = train(divides_by_zero_at(80), steps).findings
    assert (found.kind, found.severity, found.step, found.rerun) == ("non-finite", "error", 80, ["--focus", "80"])
    (found,) = train(divides_by_zero_at(80), 81, focus=80).findings
    assert blamed_code(found).startswith("model(batch) /")


@pytest.mark.parametrize("when", [1, 4])
def test_on_every_device_a_nan_in_a_traced_step_gets_its_line(when):
    (found,) = train(divides_by_zero_at(when), 6).findings
    assert (found.step, blamed_code(found)[:14]) == (when, "model(batch) /")


def test_a_late_nan_that_leaves_the_weights_finite_is_a_note():
    (found,) = train(lambda model, batch, step: model(batch)[: 8 * (step != 60)].mean(), 120).findings
    assert (found.severity, found.step) == ("note", 60)


def test_under_a_scaler_a_lasting_nan_is_found_and_its_steps_are_counted():
    def loss_of(model, batch, step):
        return (model(batch) * torch.full((8, 1), 80.0 - step, device="cuda").sqrt() / 9).square().mean()

    report = train(loss_of, 150, torch.amp.GradScaler("cuda"))
    assert [(found.kind, found.severity, found.step) for found in report.findings] == [("non-finite", "error", 81)]
    assert (report.run.steps, report.run.skipped_updates) == (150, 70)


def test_unset_memory_is_followed_through_a_mask_on_the_device():
    def loss_of(fill_all):
        def loss(model, batch, step):
            target = torch.empty(8, device="cuda")
            target[batch[:, 0] > 0] = 1.0
            target[batch[:, 0] <= (0 if fill_all else -9)] = 0.0
            return (model(batch)[:, 0] - target.nan_to_num().clamp(0, 1)).square().mean()

        return loss

    assert [found.kind for found in train(loss_of(False), 4).findings] == ["unset-memory"]
    assert train(loss_of(True), 4).findings == []


@pytest.mark.parametrize("micro_batches", [1, 8])
@pytest.mark.parametrize("level", ["normal", "deep"])
def test_the_host_seldom_waits(level, micro_batches):
    counts = []
    with watched(level):
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        model = nn.TransformerEncoder(layer, 12 // micro_batches, enable_nested_tensor=False).cuda()
        optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(2, 4, 16, device="cuda")
        for _ in range(10):
            before = device_standin.waits()
            optimizer.zero_grad()
            for _ in range(micro_batches):
                model(batch).pow(2).mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            counts.append(device_standin.waits() - before)
    assert counts[0] > 10 >= max(counts[2:]), counts
    if level == "normal" and micro_batches == 1:
        assert sum(counts[:2]) <= 100, counts


def spoil_weight(model, batch):
    model.weight.data[0, 0] = torch.nan
    return model(batch).mean()


FIRST_STEP_FAULTS = {
    "overflow": (lambda model, batch: (model(batch) * 1e30).square().mul(2).mean(), "square"),
    "product": (lambda model, batch: ((big := model(batch) * 1e30).T @ big).exp().mean(), "@ big"),
    "half": (lambda model, batch: (model(batch).half().add(9) * 6e4).float().mean(), "* 6e4"),
    "no eps": (lambda model, batch: F.layer_norm(model(batch), (1,), eps=0).mean(), "F.layer_norm"),
    "mask": (lambda model, batch: model(batch).masked_fill(batch[:, :1] < 9, -torch.inf).softmax(1).mean(), "softmax"),
    "weight": (spoil_weight, "weight.data"),
}


@pytest.mark.parametrize("fault", FIRST_STEP_FAULTS)
def test_a_first_step_that_saves_waits_still_places_a_nan(fault):
    loss_of, culprit = FIRST_STEP_FAULTS[fault]
    (found,) = train(lambda model, batch, step: loss_of(model, batch), 1).findings
    assert culprit in blamed_code(found)


def test_an_overflow_in_a_backward_that_was_not_checked_asks_for_focus():
    def loss_of(model, batch, step):
        tiny = model(batch * 1e-30) * 1e-30
        return (tiny * 1e30 * 1e30).mean()

    (found,) = train(loss_of, 2).findings
    assert (found.kind, found.rerun) == ("non-finite", ["--focus", "1"])
    (found,) = train(loss_of, 2, focus=1).findings
    assert blamed_code(found) == "tiny * 1e30"


@pytest.mark.parametrize("figures", [False, True])
def test_the_history_and_the_table_add_no_wait_to_that_for_nans(figures):
    waits, losses = [], []
    with watched(figures=figures, every_gradient=figures) as session:
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)).cuda()
        optimizer, labels = torch.optim.Adam(model.parameters()), torch.randint(3, (64,)).cuda()
        for _ in range(380):
            waits.append(device_standin.waits())
            optimizer.zero_grad()
            loss = F.cross_entropy(model(torch.randn(64, 4, device="cuda")), labels)
            loss.backward()
            if len(losses) % 2:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            losses.append(loss.detach())
    assert waits[-1] - waits[-321] == 320 // LOSSES_PER_READ
    (curve,) = session.result.losses
    assert curve.values == torch.stack(losses).tolist() and curve.guess == pytest.approx(1.09, abs=0.05)
    assert [row.now.grad_norm > 0 and row.now.step > 340 for row in session.result.modules] == [True] * 2 * figures


def test_nothing_is_read_while_a_graph_is_captured():
    weight = torch.ones(3, device="cuda", requires_grad=True)
    with watched() as session, device_standin.capturing():
        for _ in range(70):
            weight.sqrt().sum().backward()
    assert (session.result.run.internal_errors, session.result.findings) == (0, [])


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


@pytest.mark.parametrize("warm_up", [3, 60])
def test_a_whole_step_is_captured_without_a_wait_and_the_summary_names_its_replays(monkeypatch, warm_up):
    def get_rng_state(device=None):
        # As before torch 2.9.
        assert not torch.cuda.is_current_stream_capturing()
        return torch.get_rng_state()

    def step():
        optimizer.zero_grad()
        Double.apply(model(batch)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    monkeypatch.setattr(torch.cuda, "get_rng_state", get_rng_state)
    with watched(figures=True, every_gradient=True) as session:
        model, batch = nn.Linear(4, 1).cuda(), torch.randn(8, 4, device="cuda")
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(warm_up):
            step()
        before = device_standin.waits()
        with device_standin.capturing():
            step()
        assert device_standin.waits() == before
    assert (session.result.run.internal_errors, session.result.findings) == (0, [])
    assert "a CUDA graph replays" in " ".join(format_summary(session.result).split())


def test_running_out_of_memory_in_a_check_is_no_internal_error(monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB")

    monkeypatch.setattr(tensors, "_fits_storage", exhausted)
    run = train(divides_by_zero_at(0), 3).run
    assert (run.internal_errors, run.steps) == (0, 3)


def test_a_failed_assertion_is_the_programs_error():
    with pytest.raises(RuntimeError, match="device-side assert") as raised, watched() as session:
        features = torch.randn(8, 4, device="cuda").sqrt()
        loss = F.binary_cross_entropy(nn.Linear(4, 1).cuda()(features).sigmoid(), torch.ones(8, 1, device="cuda"))
        loss.backward()
        loss.item()
    (found,) = session.result.findings
    assert (found.kind, blamed_code(found)[-7:], session.result.run.internal_errors) == ("non-finite", ".sqrt()", 0)
    assert not any("src/gradblame" in str(entry.path) for entry in raised.traceback)
