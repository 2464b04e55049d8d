"""A resumed run is lined up with the uninterrupted one, and the verdict names what was not restored."""

import pytest
from recordings import record_script

from gradblame.compare.comparison import compare

SAVED_AT, STEPS = 5, 8
PROGRAM = """
import torch
from torch import nn

torch.manual_seed(0)
data = torch.randn(8, 16, 4)
net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.3), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
restored, start = {restored}, 0
if restored:
    saved = torch.load({path!r})
    net.load_state_dict(saved["net"])
    if "optimizer" in restored:
        optimizer.load_state_dict(saved["optimizer"])
    else:
        optimizer.param_groups[0]["lr"] = saved["optimizer"]["param_groups"][0]["lr"]
    if "schedule" in restored:
        schedule.load_state_dict(saved["schedule"])
    if "random" in restored:
        torch.set_rng_state(saved["random"])
    start = 5 if "place" in restored else 0
for step in range(start, 8):
    if step == 5 and not restored:
        parts = dict(net=net, optimizer=optimizer, schedule=schedule)
        torch.save(dict(random=torch.get_rng_state(), **{{k: v.state_dict() for k, v in parts.items()}}), {path!r})
    optimizer.zero_grad()
    (net(data[step]) - data[step, :, :1]).square().mean().backward()
    optimizer.step()
    schedule.step()
"""
PARTS = {
    "optimizer": "the optimizer's state",
    "schedule": "the schedule",
    "random": "the random state",
    "place": "the place in the data",
}


@pytest.fixture
def record(tmp_path):
    def record(name, restored=(), **options):
        script = tmp_path / f"{name}.py"
        script.write_text(PROGRAM.format(restored=list(restored), path=str(tmp_path / "saved.pt")))
        return record_script(script, **options)

    return record


@pytest.mark.parametrize("options", [{"steps": STEPS}, {"steps": 3, "first_step": SAVED_AT + 1}])
def test_a_run_that_restores_everything_is_the_same_from_its_step_on(record, options):
    whole, resumed = record("whole", **options), record("resumed", PARTS, steps=3)
    for result, side in ((compare(whole, resumed), "new"), (compare(resumed, whole), "old")):
        assert result.outcome == "same", result.verdict
        assert "in steps 6 to 8" in result.verdict
        assert f"The {side} run resumes at step 6." in result.verdict


@pytest.mark.parametrize("forgotten", PARTS)
def test_what_was_not_restored_is_named(record, forgotten):
    whole, resumed = record("whole", steps=STEPS), record("resumed", PARTS.keys() - {forgotten}, steps=3)
    result = compare(whole, resumed)
    assert result.outcome == "different"
    assert result.verdict.endswith(f"resumes at step 6, and has not restored {PARTS[forgotten]}.")


def test_a_late_recording_holds_only_the_steps_that_were_asked_for(record):
    late = record("late", steps=2, first_step=6)
    assert [step.number for step in late.processes[0].steps] == [6, 7]
    result = compare(record("whole", steps=STEPS), late)
    assert (result.outcome, "resumes" in result.verdict) == ("same", False), result.verdict


def test_recordings_with_no_step_in_common_are_not_called_the_same(record):
    result = compare(record("early", steps=2), record("late", steps=2, first_step=6))
    assert result.outcome == "unknown"
    assert "starts at step 1 and the new one at step 6" in result.verdict
