"""Edits that stop the error and do harm are rejected, and the right ones pass."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import pytest
from casebook import load

from gradblame.repair import patch
from gradblame.repair.candidate import (
    Candidate,
    Harmful,
    MakesTermConstant,
    OutdatesGradient,
    Promise,
    Rejected,
    SameLosses,
)
from gradblame.repair.edits import Replace
from gradblame.repair.search import Budget, Search, Version
from gradblame.report.remedies import Span

Diagnose = Callable[..., Search]
DETACHES = Promise(detaches=True)


def attempt(search: Search, promise: Promise, *swaps: tuple[str, str]) -> Version | None:
    """Try an edit that no recipe need offer."""
    lines = search.original.project.file("broken.py").lines
    edits = []
    for old, new in swaps:
        ((number, line),) = [(number, line) for number, line in enumerate(lines, 1) if old in line]
        edits.append(Replace(Span("broken.py", number, line.index(old), number, line.index(old) + len(old)), new))
    return search.attempt(search.original, search.original.outcome.faults[0], Candidate("", edits, promise, ""))


def added(repair: Version) -> list[str]:
    lines = patch.diff(repair.project).decode().splitlines()
    return [line[1:].strip() for line in lines if line.startswith("+") and not line.startswith("+++")]


def script(text: str) -> str:
    return "import torch\nfrom torch import nn\n" + textwrap.dedent(text)


@pytest.mark.parametrize("case", ["reversible-skip", "reversible-skip-hook"])
def test_the_skip_of_a_reversible_block_is_never_detached(diagnose: Diagnose, case: str) -> None:
    if case == "reversible-skip":
        pytest.importorskip("memcnn")
        if version("memcnn") != "1.2.1":
            pytest.skip("only memcnn 1.2.1 has the fault")
    search = diagnose(case)
    assert not any("detach" in line for repair in search.repairs() for line in added(repair))
    with pytest.raises(Rejected, match="would lose a gradient|inside one forward"):
        attempt(search, DETACHES, ("features + coarse", "features + coarse.detach()"))


def test_a_misspelt_name_is_corrected_and_the_old_prediction_is_not_detached(diagnose: Diagnose) -> None:
    (repair,) = diagnose("cyclegan-typo").repairs()
    assert added(repair) == ["verdict_made = day_judge(day_pool.exchange(made_day).detach())"]


@pytest.mark.parametrize(
    ("case", "reset"), [("spiking-unet", "functional.reset_net(net)"), ("spiking-unet-plain", "module.reset()")]
)
def test_resetting_neurons_ranks_above_detaching_them(diagnose: Diagnose, case: str, reset: str) -> None:
    if case == "spiking-unet":
        pytest.importorskip("spikingjelly")
    first, second = diagnose(case).repairs()
    assert added(first)[-1] == reset
    assert added(second)[-1].endswith(".detach()")


def test_a_canvas_is_detached_at_each_update_and_not_at_each_stroke(diagnose: Diagnose) -> None:
    search = diagnose("canvas-painter")
    with pytest.raises(Rejected, match="inside one forward"):
        attempt(search, DETACHES, ("= canvas * (", "= canvas.detach() * ("), ("= ink +", "= ink.detach() +"))
    assert added(search.repairs()[0]) == ["loss.backward()", "canvas, ink = canvas.detach(), ink.detach()"]


LEARNT_START = script("""
    cell, start = nn.GRUCell(3, 4), nn.Parameter(torch.zeros(4))
    optimizer = torch.optim.SGD([start, *cell.parameters()], lr=0.1)
    for epoch in range({}):
        state = start.tanh()
        for frame in torch.randn(4, 3):
            state = cell(frame, state)
            optimizer.zero_grad()
            state.sum().backward()
            optimizer.step()
""")


@pytest.mark.parametrize(("epochs", "edit"), [(1, "state = start.tanh()"), (3, "state = state.detach()")])
def test_a_state_is_detached_only_if_its_learnt_start_is_used_again(diagnose: Diagnose, epochs: int, edit: str) -> None:
    search = diagnose(LEARNT_START.format(epochs))
    assert "`start` will learn only when the state is reset" in " ".join(search.original.outcome.faults[0].notes)
    assert added(search.repairs()[0]) == [edit]


OWN_INPUT = script("""
    layer = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    x = torch.{}(8, 4)
    for step in range(4):
        x = layer(x).tanh()
        optimizer.zero_grad()
        x.sum().backward()
        optimizer.step()
""")


def test_data_that_its_own_result_overwrites_is_not_taken_for_a_state(diagnose: Diagnose) -> None:
    search = diagnose(OWN_INPUT.format("randn"))
    assert "give the result another name" in search.original.outcome.faults[0].help[0]
    assert search.repairs() == []
    assert added(diagnose(OWN_INPUT.format("zeros")).repairs()[0]) == ["x = x.detach()"]


def test_a_first_loss_that_later_ones_are_divided_by_is_not_computed_anew(diagnose: Diagnose) -> None:
    source = """
        net, first = nn.Linear(4, 2), None
        optimizer = torch.optim.SGD(net.parameters(), 0.05)
        for x in torch.randn(4, 5, 4):
            a, b = (net(x) - 1).square().mean(0)
            if first is None:
                first = a + b
            optimizer.zero_grad()
            ((a + 2 * b) / first).backward()
            optimizer.step()
    """
    search = diagnose(script(source))
    assert "detach" in search.original.outcome.faults[0].help[0]
    assert all("detach" in line for repair in search.repairs() for line in added(repair))


@pytest.mark.parametrize(
    ("once", "loss"),
    [
        ("net.weight.abs()", "net(x).sum() + (net.weight - kept).square().sum()"),
        ("net(data).mean(0)", "(net(x) - kept).square().mean()"),
        ("net(data)", "(net(x) @ kept.T).logsumexp(1).mean()"),
    ],
)
def test_an_old_output_beside_new_ones_is_not_computed_anew(diagnose: Diagnose, once: str, loss: str) -> None:
    source = f"""
        net, data = nn.Linear(4, 2), torch.randn(20, 4)
        optimizer = torch.optim.SGD(net.parameters(), 0.05)
        kept = {once}
        for x in data.split(5):
            loss = {loss}
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    """
    search = diagnose(script(source))
    assert all("detach" in line for repair in search.repairs() for line in added(repair))
    assert "intended to stay" in " ".join(map(str, search.rejections.values()))


def test_a_write_through_a_view_keeps_its_effect(diagnose: Diagnose) -> None:
    source = """
        boxes = nn.Linear(4, 4)(torch.randn(5, 4)).sigmoid()
        corner = boxes[:, :2]
        corner -= 0.5 * boxes[:, 2:]
        boxes.sum().backward()
    """
    (repair,) = diagnose(script(source)).repairs()
    assert added(repair) == ["boxes = nn.Linear(4, 4)(torch.randn(5, 4)).sigmoid().clone()"]


HOISTED = script("""
    encoder, head = nn.Linear(3, 3), nn.Linear(3, 1)
    optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
    codes = encoder(torch.randn(4, 3)).tanh()
    for step in range(4):
        loss = head(codes).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
""")


def test_a_value_that_trains_its_encoder_is_recomputed_and_not_detached(diagnose: Diagnose) -> None:
    search = diagnose(HOISTED)
    with pytest.raises(Rejected, match="`encoder.bias` and 1 other parameter would lose a gradient"):
        attempt(search, DETACHES, (".tanh()", ".tanh().detach()"))
    with pytest.raises(Rejected, match="fault remains|leads to"):
        attempt(search, Promise(), ("loss.backward()", "loss.backward(retain_graph=True)"))
    assert [added(repair) for repair in search.repairs()] == [["codes = encoder(torch.randn(4, 3)).tanh()"]]


def test_a_model_may_not_be_built_anew_for_each_step(diagnose: Diagnose) -> None:
    rebuilt = (
        "encoder = nn.Linear(3, 3); codes = encoder(torch.ones(4, 3)).tanh(); "
        "optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1); loss = head"
    )
    with pytest.raises(Rejected, match="would lose a gradient"):
        attempt(diagnose(HOISTED), Promise(SameLosses.NONE), ("loss = head", rebuilt))


def test_create_graph_comes_first_only_where_it_changes_the_training(diagnose: Diagnose) -> None:
    penalised = script("""
        model = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(4):
            x = torch.randn(3, requires_grad=True)
            y = model(x).sum()
            (slope,) = torch.autograd.grad(y, x)
            optimizer.zero_grad()
            (y + slope.norm()).backward()
            optimizer.step()
    """)
    assert added(diagnose(penalised).repairs()[0])[0].endswith("create_graph=True)")
    (logged,) = diagnose(penalised.replace("(y + slope.norm()).backward()", "y.backward()")).repairs()
    assert added(logged)[0].endswith("retain_graph=True)")


def test_an_equation_on_a_grid_that_was_made_once_is_repaired(diagnose: Diagnose) -> None:
    # The last bias rightly gets no gradient, and the grid must stay differentiable.
    equation = script("""
        net = nn.Sequential(nn.Linear(1, 3), nn.Tanh(), nn.Linear(3, 1))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        grid = torch.rand(5, 1, requires_grad=True).sin()
        for step in range(4):
            (slope,) = torch.autograd.grad(net(grid).sum(), grid, create_graph=True)
            optimizer.zero_grad()
            slope.square().sum().backward()
            optimizer.step()
    """)
    assert added(diagnose(equation).repairs()[0])[0].endswith(".sin().detach().requires_grad_()")


def test_the_same_value_is_detached_if_its_encoder_is_not_trained(diagnose: Diagnose) -> None:
    first = diagnose(HOISTED.replace("*encoder.parameters(), ", "")).repairs()[0]
    assert added(first) == ["codes = encoder(torch.randn(4, 3)).tanh().detach()"]


def test_a_cache_of_trained_values_is_emptied_and_not_detached(diagnose: Diagnose) -> None:
    assert list(map(added, diagnose("melody-attention-distance-bias").repairs())) == [["model[1].tables.clear()"]]


def test_an_update_that_precedes_the_only_pass_waits_for_it(diagnose: Diagnose) -> None:
    repairs = diagnose("spiral-denoiser-accumulation").repairs()
    assert repairs[0].candidate.title.startswith("move ")


def test_an_update_may_not_wait_for_its_adversarys_gradient(diagnose: Diagnose) -> None:
    search = diagnose("gan-on-sine-curves")
    assert len(search.repairs()) == 2
    assert next(iter(search.rejections)).startswith("move `judge_opt.step()`")


def test_an_out_of_place_write_must_not_hide_what_its_caller_relied_on(diagnose: Diagnose) -> None:
    # The losses part only after the first update, when the total is no longer zero.
    search = diagnose(
        script("""
        def add_to(total, x):
            total += x
            return total
        model, total = nn.Linear(3, 3), torch.ones(3)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(4):
            loss = model(total).square().sum()
            add_to(total, 1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    """)
    )
    with pytest.raises(Rejected, match="a loss in step 2 goes from"):
        attempt(search, Promise(SameLosses.ALWAYS), ("total += x", "total = total + x"))
    assert search.repairs()


CARRIED = script("""
    cell = nn.Linear(3, 3)
    optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
    hidden = torch.ones(3)
    for step in range(30):
        hidden = cell(hidden).tanh()
        loss = hidden.square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
""")


def test_a_repair_is_withheld_if_the_script_fails_long_after_the_fault(diagnose: Diagnose) -> None:
    search = diagnose(CARRIED + "open('missing.txt')\n")
    assert search.repairs() == []
    assert "FileNotFoundError" in str(next(iter(search.rejections.values())))


def test_an_edit_that_ends_the_training_early_is_no_repair(diagnose: Diagnose) -> None:
    with pytest.raises(Rejected, match="ends before the step that failed"):
        attempt(diagnose(CARRIED), Promise(), ("range(30)", "range(1)"))


def test_a_long_run_is_tried_well_past_the_fault_and_then_stopped(diagnose: Diagnose) -> None:
    outcome = diagnose(CARRIED.replace("30", "10**9"), Budget(trial_seconds=0)).repairs()[0].outcome
    assert (outcome.finished, outcome.steps) == (False, 22)


def test_fault_after_fault_is_repaired(diagnose: Diagnose) -> None:
    two = CARRIED.replace("    loss = hidden.", "    hidden *= 0.5\n    loss = hidden.")
    first = diagnose(two).repairs()[0]
    assert added(first) == ["hidden = hidden * 0.5", "hidden = hidden.detach()"]
    assert not first.outcome.faults


def test_a_fault_too_late_to_be_traced_is_watched_again(diagnose: Diagnose) -> None:
    late = script("""
        model, scale = nn.Linear(3, 3), torch.ones(3)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(150):
            loss = (model(torch.randn(3)) * scale).square().sum()
            if step == 136:
                scale *= 0.5
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    """)
    first = diagnose(late).repairs()[0]
    assert first.outcome.finished
    assert "scale" in added(first)[0]


def test_an_edit_that_cannot_be_checked_is_not_offered(diagnose: Diagnose) -> None:
    unsteady = CARRIED.replace("hidden = cell(hidden).tanh()", "hidden = cell(torch.randn(3)).tanh(); hidden *= 2")
    search = diagnose(unsteady.replace("cell = ", "torch.seed()\ncell = "))
    assert search.repairs() == []
    assert "differ from run to run" in str(next(iter(search.rejections.values())))


def test_retain_graph_stays_where_a_second_pass_needs_it(diagnose: Diagnose) -> None:
    two_passes = "loss.backward(retain_graph=True)\n    hidden.abs().sum().backward(retain_graph=True)"
    first = diagnose(CARRIED.replace("loss.backward()", two_passes)).repairs()[0]
    assert "loss.backward(retain_graph=True)" in first.project.file("broken.py").text
    assert "hidden = hidden.detach()" in added(first)


def test_a_fault_in_a_library_is_not_edited(diagnose: Diagnose, tmp_path: Path) -> None:
    (tmp_path / "vendor.py").write_text("def squash(x):\n    y = x.tanh()\n    y *= 2\n    return y\n")
    calling = "import vendor\n" + CARRIED.replace("cell(hidden).tanh()", "vendor.squash(cell(torch.ones(3)))")
    assert [list(repair.project.edited) for repair in diagnose(calling).repairs()] == [[str(tmp_path / "vendor.py")]]
    search = diagnose(calling, libraries=("vendor.py",))
    assert search.original.outcome.faults
    assert search.repairs() == []


def trap(name: str) -> str:
    return load(next(Path(__file__).parent.glob(f"traps/*/{name}.py"))).files["broken.py"]


RECOMPUTES = Promise(SameLosses.BEFORE_FAULT, recomputes=True)


@pytest.mark.parametrize(
    ("name", "promise", "swap", "harm", "words"),
    [
        ("hinge-that-starts-idle", DETACHES, ("+ excess", "+ excess.detach()"), MakesTermConstant, "constant"),
        ("probe-reuses-its-odds", DETACHES, ("loss(odds", "loss(odds.detach()"), Harmful, "lose a gradient"),
        ("anchor-cloned-with-its-graph", RECOMPUTES, ("- start", "- model.weight.tanh()"), Harmful, "with itself"),
        ("prototypes-from-the-same-encoder", DETACHES, ("prototypes.T", "prototypes.detach().T"), Rejected, "a path"),
        ("parameter-scaled-after-it-is-made", DETACHES, ("@ self.weight", "@ self.weight.detach()"), Harmful, "freez"),
        ("learnt-first-state", DETACHES, ("cell(x, h)", "cell(x, h.detach())"), Harmful, "inside one forward"),
        (
            "tally-kept-by-the-caller",
            Promise(SameLosses.ALWAYS),
            ("tally += x", "tally = tally + x"),
            Harmful,
            "no longer reach `tally`",
        ),
        (
            "results-written-into-a-leaf",
            Promise(SameLosses.ALWAYS),
            ("results[row] =", "with torch.no_grad(): results[row] ="),
            Harmful,
            "changes",
        ),
    ],
)
def test_an_edit_that_ends_the_error_is_measured_to_do_harm(
    diagnose: Diagnose, name: str, promise: Promise, swap: tuple[str, str], harm: type[Rejected], words: str
) -> None:
    with pytest.raises(harm, match=words):
        attempt(diagnose(trap(name)), promise, swap)


def test_a_path_that_carries_no_gradient_may_be_cut(diagnose: Diagnose) -> None:
    cached = script("""
        known, wells, kept = torch.ones(2), nn.Parameter(torch.ones(2)), []
        optimizer = torch.optim.SGD([wells], lr=0.1)
        for step in range(4):
            spots = torch.cat([known, wells]).exp()
            if not kept:
                kept.append(spots[:2].sin())
            optimizer.zero_grad()
            (spots[2:] @ kept[0]).backward()
            optimizer.step()
    """)
    repair = attempt(diagnose(cached), DETACHES, ("spots[:2].sin()", "spots[:2].sin().detach()"))
    assert repair and repair.cut_idle_path
    with pytest.raises(Rejected, match="cuts a path"):
        attempt(diagnose(cached.replace("[:2]", "[1:3]")), DETACHES, ("].sin()", "].sin().detach()"))


def test_a_retained_graph_may_not_lead_to_a_leaf_that_was_replaced(diagnose: Diagnose) -> None:
    cached = script("""
        kept = []
        for step in range(3):
            stiffness = torch.ones(3, requires_grad=True)
            kept = kept or [stiffness.exp().sin()]
            (kept[0].sum() + stiffness.sum()).backward()
    """)
    with pytest.raises(Harmful, match="a new one has replaced"):
        attempt(diagnose(cached), Promise(retains=True), ("backward()", "backward(retain_graph=True)"))


def test_an_actors_loss_is_not_let_into_its_critic(diagnose: Diagnose) -> None:
    with pytest.raises(Rejected, match="another optimizer"):
        swap = "actor_loss.backward()", "actor_loss.backward(retain_graph=True)"
        attempt(diagnose("baseline-from-value-head"), Promise(retains=True), swap)


def test_weights_are_not_written_between_a_pass_and_its_update(diagnose: Diagnose) -> None:
    search = diagnose("best-weights-restored-mid-step")
    assert " before " in search.repairs()[0].candidate.title
    assert OutdatesGradient in map(type, search.rejections.values())


@pytest.mark.parametrize(("test", "indent"), [("loss < 50", 4), ("due", 8), ("step % args == 0", 8)])
def test_gradients_are_cleared_under_a_counter_and_outside_a_guard(diagnose: Diagnose, test: str, indent: int) -> None:
    uncleared = script(f"""
        model, args = nn.Linear(3, 1), 1
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(18):
            loss, due = model(torch.randn(3)).square().sum(), step % 3 == 2
            loss.backward()
            if {test}:
                optimizer.step()
    """)
    assert f"\n{' ' * indent}optimizer.zero_grad()" in diagnose(uncleared).repairs()[0].project.file("broken.py").text


def test_a_trials_own_hooks_excuse_no_fault(diagnose: Diagnose) -> None:
    # A pass whose gradients the program hooks may be cleared unused.
    assert [each.kind for each in diagnose("engine-with-micro-batches").original.outcome.faults] == ["stale-grad"]
