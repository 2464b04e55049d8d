"""A NaN in a step that is not traced gets its line from the same run."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from casebook import all_cases
from recorder.rig import watched
from scripts import run_script
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradblame
from gradblame.recorder.schedule import Schedule
from gradblame.report.codec import to_json

# Their forward pass is finite throughout, or the NaN is in the data that PyTorch is given.
BORN_ELSEWHERE = (
    "axis-angle focal-loss generalised-mean heading-regression pairwise-distance pedestrian-hard speaker-embedding "
    "missing-assays scan-slice adam-epsilon library-length"
).split()
# The driver below repeats the steps before the NaN, so it needs one that comes early.
LEFT_OUT = (*BORN_ELSEWHERE, "late-")
FORWARD = [case for case in all_cases() if case.kind == "non-finite" and not case.name.startswith(LEFT_OUT)]

# After 300 idle steps, runs the case up to its last sound step, again and again, and at last to its end.
# One with no sound step is warmed up by its fixed version.
DRIVER = """
from pathlib import Path
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

class Enough(Exception):
    pass

def count(*_):
    global done
    done += 1

def stop(*_):
    if done == last:
        raise Enough

def code_of(name):
    return compile(Path(name).read_text(), str(Path(name).resolve()), "exec")

idle = torch.optim.SGD([torch.zeros(1)], 1)
for _ in range(300):
    idle.step()
done, sound, broken = 0, {sound} or 6, code_of("broken.py")
warm_up = broken if {sound} else code_of("fixed.py")
while done < 60:
    last = done + sound
    with register_optimizer_step_post_hook(count), register_module_forward_pre_hook(stop):
        try:
            exec(warm_up, {{"__name__": "__main__"}})
        except Enough:
            pass
    idle.step(), idle.step()
exec(broken, {{"__name__": "__main__"}})
"""


@pytest.mark.slow
@pytest.mark.one_torch
def test_most_cases_born_in_the_forward_pass_get_their_line_after_step_300(tmp_path, monkeypatch):
    # Each repeat's new optimizer earns traced steps, which a real run would not get.
    is_traced = Schedule.is_traced
    monkeypatch.setattr(Schedule, "is_traced", lambda self, step: step < 330 and is_traced(self, step))
    placed, unplaced = [], []
    for case in FORWARD:
        folder = case.write(tmp_path / case.name)
        if not (early := run_script(folder / "broken.py").alarms):
            continue  # This build of torch rounds so that no NaN is born.
        born = min(event.step for event in early[0].events if event.step)
        (folder / "late.py").write_text(DRIVER.format(sound=born - 1))
        outcome = run_script(folder / "late.py")
        found = next(finding for finding in outcome.alarms if finding.kind == "non-finite")
        assert found.step > 300, case
        assert not any(first <= found.step <= last for first, last in outcome.report.run.watched_closely), case
        if found.blame is not None:
            assert case.statement(found.blame.file, found.blame.line) in case.labelled("blame"), case
        (placed if found.blame else unplaced).append(case.name)
    print(f"{len(placed)} placed; not placed: {unplaced}")
    assert len(placed) >= 15
    assert len(placed) >= 4 * len(unplaced), unplaced


def late(loss_of, at=70, steps=72, **options):
    """Trains on batches of ones, but for step `at`, whose rows 2 and 5 are zero. Gives the report and the weight."""
    torch.manual_seed(0)
    model = nn.Linear(4, 4, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    with contextlib.suppress(SystemExit), watched(**options) as session:
        for step in range(1, steps + 1):
            batch = torch.ones(8, 4)
            batch[[2, 5]] *= step != at
            optimizer.zero_grad()
            loss_of(model, batch, step).backward()
            optimizer.step()
    return session.result, model.weight


def blamed_code(finding):
    return next(event.code[event.column : event.end_column] for event in finding.events if event.blamed)


def test_it_shows_the_shapes_and_the_rows_but_saves_no_values():
    def loss_of(model, batch, step):
        return (model(batch) / batch * 1234.5).square().mean().log()

    report, _ = late(loss_of)
    (found,) = report.findings
    assert (found.step, blamed_code(found), found.rerun) == (70, "model(batch) / batch", None)
    assert "rows 2, 5 (from 0) of a tensor of shape [8, 4]" in " ".join(found.notes)
    assert "tensor(" not in to_json(report)


def test_a_bad_gradient_is_reported_before_its_update():
    report, weight = late(lambda model, batch, step: model(batch).square().sum(1).sqrt().mean(), halt=True)
    (found,) = report.findings
    assert (found.step, found.message) == (70, "a NaN from the derivative of `sqrt` at 0 reaches the weights")
    assert weight.isfinite().all()


def test_of_two_possible_lines_neither_is_blamed():
    def loss_of(model, batch, step):
        length = model(batch).square().sum(1).sqrt()
        return (length + 1).sqrt().mean()

    (found,) = late(loss_of)[0].findings
    assert (found.blame, found.rerun) == (None, ["--focus", "70"])
    assert sum(event.text == "this `sqrt` can have made it" for event in found.events) == 2


def test_a_sound_operation_is_not_blamed_for_bad_data():
    def loss_of(model, batch, step):
        if step == 70:
            batch[3] = torch.nan
        scaled = batch / torch.full((4,), 2.0)
        return model(scaled).mean()

    (found,) = late(loss_of)[0].findings
    assert (found.blame, found.rerun) == (None, ["--focus", "70"])
    assert "row 3 (from 0)" in " ".join(found.notes)


@pytest.mark.parametrize("at", [1, 4, 70])
@pytest.mark.parametrize(
    "term",
    [
        lambda out, is_empty: out[: 0 if is_empty else 8].mean(),
        lambda out, is_empty: out.square().mean() + out[: 0 if is_empty else 8].abs().mean(),
        lambda out, is_empty: out.mean() + F.mse_loss(*out[torch.full((8,), not is_empty)].chunk(2, 1)),
        lambda out, is_empty: out.mean() + out[: 0 if is_empty else 8].sum() / torch.tensor(0 if is_empty else 8),
        lambda out, is_empty: out.mean() + F.cross_entropy(out, torch.full((8,), -100 if is_empty else 1)),
    ],
)
def test_a_nan_that_sends_no_gradient_is_a_note_and_the_search_goes_on(term, at):
    def loss_of(model, batch, step):
        out = model(batch)
        return term(out, step == at) + (out * 0 + (90 - step)).sqrt().mean()

    real, harmless = late(loss_of, at=0, steps=92)[0].findings[0], late(loss_of, at=0, steps=80)[0].findings
    assert [(found.severity, found.step) for found in harmless] == [("note", at)]
    assert (real.severity, real.step) == ("error", 90)


def test_a_nan_loss_whose_gradients_a_hook_takes_away_is_an_error():
    def update(weight):
        weight.data -= 0.1 * weight.grad
        weight.grad = None

    weight = nn.Parameter(-torch.ones(3))
    weight.register_post_accumulate_grad_hook(update)
    with gradblame.watch() as watch:
        weight.sqrt().sum().backward()
    assert [(found.kind, found.severity) for found in watch.findings] == [("non-finite", "error")]


def test_a_nan_loss_that_sends_a_finite_gradient_is_an_error():
    (found,) = late(lambda model, batch, step: (model(batch).abs() + batch - 0.5).log().mean())[0].findings
    assert (found.severity, found.message) == ("error", "a NaN from `log` of a negative number reaches the loss")


@pytest.mark.parametrize("fused", [False, True])
def test_an_overflow_that_the_scaler_skips_is_counted_as_a_step(fused):
    model, scaler = nn.Linear(4, 1), torch.amp.GradScaler("cpu", init_scale=2.0**24)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, fused=fused)
    with watched() as session:
        for _ in range(20):
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.ones(8, 4)).mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    run = session.result.run
    assert (session.result.findings, run.steps, 2.0 ** (24 - run.skipped_updates)) == ([], 20, scaler.get_scale())


def test_what_the_last_update_did_is_seen_at_the_end():
    def loss_of(model, batch, step):
        out = model(batch)
        out.register_hook(lambda gradient: gradient / batch * batch)
        return out.mean()

    (found,) = late(loss_of, steps=70)[0].findings
    assert (found.severity, found.step, found.rerun) == ("error", 70, ["--focus", "70"])


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_hides_where_data_came_in_so_its_root_is_not_blamed(reentrant):
    def loss_of(model, batch, step):
        batch[3] = torch.nan if step == 70 else 1.0
        start = torch.ones(1, requires_grad=True)
        return checkpoint(lambda one: (model(batch).square() * one + 1).sqrt(), start, use_reentrant=reentrant).mean()

    (found,) = late(loss_of)[0].findings
    assert (found.step, found.blame, found.rerun) == (70, None, ["--focus", "70"])


def test_values_that_cannot_be_read_are_named_in_the_summary():
    with watched() as session:
        torch.ones(2, device="meta", requires_grad=True).sum().backward()
    assert [(each.what, each.names) for each in session.result.run.unchecked] == [("values", ["meta tensors"])]


def test_with_no_optimizer_the_next_loss_names_the_operations():
    with watched() as session:
        weight = torch.ones(3, requires_grad=True)
        for step in range(1, 80):
            weight.grad = None
            (weight.square().sum() * (step != 70)).sqrt().backward()
            weight.data -= 1e-3 * weight.grad
    (found,) = session.result.findings
    assert (found.blame, found.rerun) == (None, ["--focus", "71"])
    assert "this `sqrt` can have made it" in [event.text for event in found.events]
