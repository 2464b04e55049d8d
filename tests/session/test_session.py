"""One watch from start to stop: steps, halting, nesting, and what a bug in gradblame may do to the training."""

import gc
import os
import sys
import threading
import traceback
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps

import pytest
import torch
from recorder.rig import (
    at_each_level,
    bits,
    descend,
    each_of,
    function_modes,
    global_state,
    leaving_no_trace,
    pass_twice,
    train,
    watched,
)
from support import python, write
from torch import nn

import gradblame
from gradblame.compat.tracebacks import InternalError
from gradblame.kinds.stale_grad.rules import StaleGrads
from gradblame.recorder.watch import paused
from gradblame.session import session as session_module
from gradblame.session.session import Stop
from gradblame.trackers.movement import Movement


def kinds(session):
    return [each.kind for each in session.result.findings]


def player(kind=torch.optim.SGD):
    model = nn.Linear(2, 2)
    return model, kind(model.parameters(), lr=0.01)


def update(model, optimizer, batches=1):
    optimizer.zero_grad()
    for _ in range(batches):
        model(torch.randn(2)).square().sum().backward()
    optimizer.step()


# Each of these yields its models once, and then trains for ever, yielding after each round.


def gan():
    players = [player() for _ in range(3)]
    yield [model for model, _ in players]
    while True:
        for each in players:
            update(*each)
        yield


def accumulation():
    model, optimizer = player()
    yield [model]
    while True:
        update(model, optimizer, batches=4)
        yield


def five_critic_updates():
    critic, generator = player(), player()
    yield [critic[0], generator[0]]
    while True:
        for _ in range(5):
            update(*critic)
        update(*generator)
        yield


def no_optimizer():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    yield [first, second]
    while True:
        first.zero_grad(), second.zero_grad()
        first(torch.randn(2)).sum().backward()
        second(torch.randn(2)).sum().backward()
        yield


class Wrapping(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


def super_step():
    # The base class's step is hooked only once it has had an instance.
    player()
    model, optimizer = player(Wrapping)
    yield [model]
    while True:
        update(model, optimizer)
        yield


def with_closure():
    model, optimizer = player(partial(torch.optim.LBFGS, max_iter=3))
    yield [model]

    def closure():
        optimizer.zero_grad()
        loss = model(torch.ones(2)).square().sum()
        loss.backward()
        return loss

    while True:
        optimizer.step(closure)
        yield


def a_new_optimizer_each_round():
    model = nn.Linear(2, 2)
    yield [model]
    while True:
        update(model, torch.optim.SGD(model.parameters(), lr=0.01))
        yield


def run(loop, rounds):
    for _ in range(rounds):
        next(loop)


@pytest.mark.parametrize("level", ["light", "normal"])
@each_of(gan, accumulation, five_critic_updates, no_optimizer, super_step, with_closure, a_new_optimizer_each_round)
def test_a_step_is_one_round_of_updates(program, level):
    per_round = 5 if program is five_critic_updates else 1
    with watched(level) as session:
        loop = program()
        next(loop)
        # Past the first traced steps.
        run(loop, 60 // per_round)
    assert (session.result.run.steps, kinds(session)) == (60, [])


@each_of(gan, accumulation, five_critic_updates, super_step, with_closure)
def test_steps_unwinds_before_the_next_step_updates_anything(program):
    torch.manual_seed(0)
    loop = program()
    expected = next(loop)
    run(loop, 2 if program is five_critic_updates else 10)
    del loop
    torch.manual_seed(0)
    with leaving_no_trace(), pytest.raises(Stop) as stop, watched(steps=10) as session:
        torch.manual_seed(0)
        loop = program()
        models = next(loop)
        run(loop, 20)
    assert (stop.value.code, session.result.run.ended, session.result.run.steps) == (0, "steps", 10)
    assert bits([each.state_dict() for each in models]) == bits([each.state_dict() for each in expected])


def test_steps_unwinds_before_the_pass_where_there_is_no_optimizer():
    with pytest.raises(Stop), watched("light", steps=2):
        weight = torch.ones(1, requires_grad=True)
        for _ in range(5):
            weight.grad = None
            weight.exp().log().backward()
            weight.data += 1
    assert weight.item() == 3


def by_data(weight):
    weight.data -= 1
    weight.grad.data.zero_()


def with_no_grad(weight):
    with torch.no_grad():
        weight -= 1
    weight.grad = None


def never_clearing(weight):
    weight.data -= 1


@pytest.mark.parametrize("level", ["light", "normal"])
@pytest.mark.parametrize("update_by_hand", [by_data, with_no_grad, never_clearing])
def test_micro_batches_before_an_update_by_hand_are_one_step(level, update_by_hand):
    weight = torch.nn.Parameter(torch.zeros(2))
    with pytest.raises(Stop), watched(level, steps=3) as session:
        for _ in range(9):
            for _ in range(4):
                (weight * 2).sum().backward()
            update_by_hand(weight)
    assert (weight.tolist(), session.result.run.steps) == ([-3, -3], 3)


def test_an_input_that_is_trained_by_hand_makes_steps_though_the_models_gradients_add_up():
    model, image = torch.nn.Linear(2, 1), torch.zeros(2, requires_grad=True)
    with watched() as session:
        for _ in range(5):
            model(image).sum().backward()
            by_data(image)
    assert session.result.run.steps == 5


def poisoned(model, optimizer, step):
    optimizer.zero_grad()
    (model(torch.ones(2)).abs() + (1 if step < 3 else -100)).log().sum().backward()
    optimizer.step()


def test_halt_stops_at_the_first_finding_and_no_except_exception_catches_it():
    done = []
    with leaving_no_trace(), pytest.raises(Stop) as stop, watched(halt=True) as session:
        pair = player()
        for step in range(1, 10):
            try:
                poisoned(*pair, step)
            except Exception:
                continue
            done.append(step)
    assert (stop.value.code, session.result.run.ended, kinds(session), done) == (1, "halted", ["non-finite"], [1, 2])


def test_halt_passes_over_a_finding_that_is_ignored():
    with watched(halt=True, ignore=("non-finite",)) as session:
        pair = player()
        for step in range(1, 6):
            poisoned(*pair, step)
    assert (session.result.run.ended, kinds(session)) == ("finished", [])


@at_each_level
@each_of(train, descend, pass_twice)
def test_all_is_put_back_however_the_block_ends(program, level):
    with leaving_no_trace():
        with pytest.raises((RuntimeError, KeyboardInterrupt)), watched(level):
            program()
            raise KeyboardInterrupt
        with watched(level):
            pass


@at_each_level
def test_only_the_innermost_watch_records_and_the_outer_counts_it_and_goes_on(level):
    with leaving_no_trace(), pytest.raises(RuntimeError), watched() as outer:
        train(2)
        with watched(level) as inner:
            train(3)
        assert len(function_modes()) == 1
        pass_twice()
    assert (inner.result.run.passes, kinds(inner)) == (3, [])
    assert (outer.result.run.passes, kinds(outer)) == (7, ["stale-graph"])


def never_cleared(steps):
    model, optimizer = player()
    for _ in range(steps):
        model(torch.randn(4, 2)).square().mean().backward()
        optimizer.step()


def test_an_inner_watch_hands_its_findings_and_steps_to_all_that_are_around_it(capsys):
    with watched() as outer, watched() as middle:
        with gradblame.watch() as inner:
            never_cleared(8)
            assert outer.report("interrupted").run.steps == 8
        with gradblame.watch():
            train(2)
    assert kinds(outer) == kinds(middle) == [each.kind for each in inner.findings] == ["stale-grad"]
    assert (outer.result.run.steps, outer.result.run.watched_closely[0][0]) == (10, 1)
    assert "[stale-grad]" not in capsys.readouterr().err


def write_to_a_leaf():
    torch.ones(1, requires_grad=True).add_(1)


@pytest.mark.parametrize(("program", "kind"), [(pass_twice, "stale-graph"), (write_to_a_leaf, "inplace-write")])
def test_a_crash_in_an_inner_watch_is_one_finding_of_the_outer(program, kind):
    with pytest.raises(RuntimeError), watched() as outer, gradblame.watch():
        program()
    assert [(each.kind, each.count) for each in outer.result.findings] == [(kind, 1)]


def test_the_outer_watch_stops_the_program_inside_an_inner_one():
    with leaving_no_trace(), pytest.raises(Stop), watched(steps=7) as outer:
        train(2)
        for _ in range(9):
            with gradblame.watch():
                train(3)
    assert (outer.result.run.ended, outer.result.run.steps) == ("steps", 7)
    with leaving_no_trace(), pytest.raises(Stop), watched(halt=True) as outer, gradblame.watch():
        never_cleared(30)
    assert outer.result.run.ended == "halted" and outer.result.run.steps < 30


@at_each_level
@pytest.mark.parametrize("before", [(False, True), (True, False)], ids=["off", "on"])
def test_anomaly_mode_is_shown_and_left_as_the_program_set_it(before, level):
    def state(module):
        return module.is_anomaly_enabled(), module.is_anomaly_check_nan_enabled()

    with torch.autograd.set_detect_anomaly(*before):
        with watched(level):
            train(1)
            assert state(torch) == before
            torch.autograd.set_detect_anomaly(not before[0])
            train(1)
        assert state(torch._C) == (not before[0], True)


def test_watches_may_end_out_of_order():
    with leaving_no_trace():
        first, second = watched(), watched()
        first.__enter__()
        session = second.__enter__()
        first.__exit__(None, None, None)
        train(2)
        second.__exit__(None, None, None)
    assert session.result.run.passes == 2


def test_a_pause_hides_passes_and_leaves_nothing_hooked():
    train(1)
    plain = torch.autograd._engine_run_backward
    with watched() as session:
        with paused(), paused():
            assert (torch.autograd._engine_run_backward, function_modes()) == (plain, [])
            train(3)
        train(1)
    assert session.result.run.passes == 1


def test_a_later_patch_by_someone_else_survives_and_still_works(monkeypatch):
    monkeypatch.setattr(torch.autograd, "_engine_run_backward", torch.autograd._engine_run_backward)
    with watched() as session:
        ours = torch.autograd._engine_run_backward
        theirs = torch.autograd._engine_run_backward = lambda *args, **kwargs: ours(*args, **kwargs)
    train(2)
    assert (torch.autograd._engine_run_backward, session.report("finished").run.passes) == (theirs, 0)


def test_watches_on_two_threads_may_overlap():
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    def first():
        with watched():
            first_began.set()
            second_began.wait(60)
            train()
        first_ended.set()
        return function_modes()

    def second():
        first_began.wait(60)
        with watched():
            second_began.set()
            first_ended.wait(60)
            train()
        return function_modes()

    with leaving_no_trace(), ThreadPoolExecutor(2) as pool:
        assert [each.result() for each in (pool.submit(first), pool.submit(second))] == [[], []]


def test_a_thread_that_reuses_the_id_of_a_watchs_thread_runs_as_usual(tmp_path):
    source = """
        import threading, torch, gradblame

        def in_thread(target):
            thread = threading.Thread(target=target)
            thread.start()
            thread.join()

        def differentiate():
            weight = torch.ones(1, requires_grad=True)
            (weight * 2).sum().backward()
            print(weight.grad.item())

        first = gradblame.watch()
        in_thread(first.__enter__)
        for _ in range(5):
            in_thread(differentiate)
        first.__exit__(None, None, None)
        with gradblame.watch():
            for _ in range(5):
                in_thread(differentiate)
    """
    done = python(tmp_path, str(write(tmp_path / "train.py", source)))
    assert (done.returncode, done.stdout) == (0, "2.0\n" * 10), done.stderr


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_unwatched_and_the_parent_goes_on():
    train(1)
    plain = torch.autograd._engine_run_backward
    with watched() as session:
        if (child := os.fork()) == 0:
            is_plain = False
            try:
                is_plain = torch.autograd._engine_run_backward is plain and not function_modes()
                is_plain &= not (torch.ones(1, requires_grad=True) * 2).grad_fn.metadata
            finally:
                os._exit(0 if is_plain else 1)
        train(2)
    assert (os.waitpid(child, 0)[1], session.result.run.passes) == (0, 2)


def test_ctrl_c_inside_a_hook_leaves_the_watch_working(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with watched("light", focus=2):
        pair = player()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(session_module.Session, "heard", interrupt)
            update(*pair)
        for _ in range(6):
            update(*pair)
        assert function_modes() == []
        assert (torch.ones(1, requires_grad=True) * 2).grad_fn.metadata


def test_a_missing_private_hook_steps_down_with_one_line(monkeypatch, capsys):
    monkeypatch.delattr(torch._C, "_get_function_stack_at")
    with pytest.raises(RuntimeError, match="second time"), watched("deep") as session:
        pass_twice()
    (line,) = capsys.readouterr().err.splitlines()
    assert "lacks torch._C._get_function_stack_at" in line and "light" in line
    assert (session.result.run.level, kinds(session)) == ("light", ["stale-graph"])


@pytest.mark.parametrize("name", ["_engine_run_backward", "_functions"])
def test_without_a_hook_that_every_level_needs_training_goes_on_unwatched(monkeypatch, capsys, name):
    with monkeypatch.context() as patch:
        patch.delattr(torch.autograd if name == "_engine_run_backward" else torch._C, name)
        watch = gradblame.watch().__enter__()
    try:
        train()
        assert function_modes() == []
    finally:
        watch.__exit__(None, None, None)
    assert f"lacks torch.{'autograd' if name[1] == 'e' else '_C'}.{name}" in capsys.readouterr().err.splitlines()[0]


class Lifetimes:
    """Notes, at each call, which of the tensors so far are still alive."""

    def __init__(self):
        self.references, self.history = [], []

    def __call__(self, *tensors):
        self.history.append([each() is not None for each in self.references])
        # Unseen, as tracing gives up on memory whose storage the program handles.
        with torch._C.DisableTorchFunction():
            self.references += [weakref.ref(part) for each in tensors for part in (each, each.untyped_storage())]


def healthy(note):
    model, optimizer = player(torch.optim.Adam)
    for _ in range(3):
        batch = torch.empty(2).normal_()
        hidden = model(batch).tanh()
        cut = hidden.detach()
        loss = (hidden * cut + torch.from_numpy(cut.numpy())).sum()
        note(batch, hidden, cut, loss)
        del batch, hidden, cut
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        note(model.weight.grad)
        del loss
        note()
    note(model.weight)


def a_caught_error(note, freed=True):
    model, _ = player()
    hidden = model(torch.ones(2)).exp()
    note(hidden, model.weight)
    hidden.sum().backward() if freed else hidden.add_(1)
    try:
        hidden.sum().backward()
    except RuntimeError:
        note()
    del hidden
    note()


def a_caught_write(note):
    a_caught_error(note, freed=False)


def a_caught_shape_error(note):
    wrong = torch.ones(3, requires_grad=True).exp()
    note(wrong)
    for call in (torch.matmul, nn.functional.mse_loss):
        try:
            call(wrong, wrong.repeat(2)[:5].detach())
        except (RuntimeError, UserWarning):
            note()
    del wrong
    note()


def a_nan(note):
    model, optimizer = player()
    for _ in range(2):
        hidden = (model(torch.ones(2)) - 100).log()
        note(hidden)
        hidden.exp().sum().backward()
        del hidden
        optimizer.step()
        note(model.weight)


def a_leak(note):
    model, optimizer = player()
    kept = []
    for _ in range(30):
        optimizer.zero_grad()
        kept.append(model(torch.ones(2)).exp().sum())
        kept[-1].backward()
        optimizer.step()
        note(kept[-1])
    kept.clear()
    note()


def a_hidden_write(note):
    model, _ = player()
    hidden = model(torch.ones(2)).exp()
    note(hidden)
    loss = hidden.sum()
    hidden.data.mul_(2)
    loss.backward()
    del hidden, loss
    note(model.weight)


FOUND = {
    a_caught_error: "stale-graph",
    a_caught_write: "inplace-write",
    a_nan: "non-finite",
    a_leak: "graph-leak",
    a_hidden_write: "hidden-write",
}


@pytest.mark.filterwarnings("ignore:Using a target size")
@at_each_level
@each_of(healthy, a_caught_shape_error, *FOUND)
def test_no_tensor_lives_longer_than_it_does_unwatched(program, level):
    program(Lifetimes())
    plain, seen = Lifetimes(), Lifetimes()
    gc.disable()
    try:
        program(plain), plain()
        with watched(level) as session:
            program(seen), seen()
    finally:
        gc.enable()
    assert not any(plain.history[-1])
    assert seen.history == plain.history
    if level != "light" and program in FOUND:
        assert FOUND[program] in kinds(session)


class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, gradient: 2 * gradient)


def eventful():
    """It sets off every hook, has findings, and ends in an error."""
    torch.manual_seed(0)
    model, optimizer = player()
    model.bias = nn.Parameter(model.bias.detach())
    attention = nn.MultiheadAttention(2, 1).eval()
    for step in range(7):
        batch = torch.FloatTensor(1, 2).normal_()
        batch.numpy()[0] += 1
        optimizer.zero_grad()
        hidden = Doubling.apply(model(attention(batch, batch, batch)[0].detach())).exp()
        hidden.data.mul_(1 + (step == 1))
        hidden.sum().backward()
        optimizer.step()
        if step == 2:
            torch.zeros(1, requires_grad=True).log().mul(0).backward()
            try:
                pass_twice()
            except RuntimeError:
                continue
    numbers.append(bits([model.state_dict(), torch.get_rng_state()]))
    torch.ones(1, requires_grad=True).add_(1)


numbers = []
_PACKAGE = os.path.dirname(os.path.dirname(session_module.__file__))
_PARTS = tuple(
    os.path.join(_PACKAGE, part)
    for part in ("recorder", "ledger", "trackers", "kinds", "wording", "graph", "names", "session")
)
_HOOKS = ("watch.py", "_hooks.py", "tracer.py", "stamps.py", "session.py", "guard.py")
# These are the guards themselves, or do no more than undo, raise Stop and hand out what there is.
_BOOKKEEPING = {
    "_settle",
    "_raised",
    "_learn",
    "maybe_stop",
    "call",
    "caught",
    "_unhook",
    "pause",
    "show_calls_to",
    "stop",
    "report",
    "get",
}
# These run before anything is hooked. After a bug in them the program runs unwatched.
_CONSTRUCTION = {"__init__", "_add", "_subscriptions", "_trackers", "_with_needs", "rules"}


def called_by_hooks(level, **options):
    """Each function that the hooks and the session call while `eventful` runs, detectors included."""
    inner, outermost = set(), set()

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(_PARTS):
            caller = frame.f_back.f_code.co_filename
            if caller.startswith(_PARTS) and caller.endswith(_HOOKS):
                inner.add(frame.f_code)
            elif not caller.startswith(_PARTS):
                outermost.add(frame.f_code)

    sys.setprofile(note)
    try:
        with pytest.raises(RuntimeError), watched(level, **options):
            eventful()
    finally:
        sys.setprofile(None)
    modules = [each for name, each in sys.modules.items() if name.startswith("gradblame.")]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    owners = [*modules, *(each for each in classes if each.__module__.startswith("gradblame."))]
    homes = {}
    for owner in owners:
        for name, each in vars(owner).items():
            if getattr(each, "__code__", None) in inner - outermost and name not in _CONSTRUCTION | _BOOKKEEPING:
                homes.setdefault(each.__qualname__, []).append((owner, name))
    return homes


def bug(*args, **kwargs):
    raise ZeroDivisionError("a bug in gradblame")


@pytest.fixture
def bugs_are_survived(monkeypatch):
    monkeypatch.delenv("GRADBLAME_RAISE")
    # The fixtures lead the search for names through all of pytest.
    monkeypatch.setattr("gradblame.names.holders.MOST_OBJECTS", 200)
    train(1)


@pytest.mark.slow
@pytest.mark.one_torch
@pytest.mark.usefixtures("bugs_are_survived")
def test_a_bug_in_any_hook_or_rule_changes_no_number_and_is_reported_once(monkeypatch, capsys, recwarn):
    warnings.simplefilter("always")
    with pytest.raises(RuntimeError) as plain:
        eventful()
    expected, places, faults = numbers[-1], {}, {}
    # The first has traced steps that end, and the hooks that work outside them.
    for options in ({"level": "light", "focus": 1}, {"level": "deep"}):
        places = {label: (homes, options) for label, homes in called_by_hooks(**options).items()} | places
    assert {"StaleGrads", "Bookkeeper"} <= {label.partition(".")[0] for label in places}
    before = global_state()
    for label, (homes, options) in sorted(places.items()):
        numbers.clear(), recwarn.clear(), capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(Exception) as raised:
            for owner, name in homes:
                patch.setattr(owner, name, wraps(vars(owner)[name])(lambda *_, **__: bug()))
            with watched(**options) as session:
                eventful()
        assert global_state() == before, f"a bug in {label} left something hooked"
        if str(raised.value) != str(plain.value) or numbers != [expected]:
            faults[label] = f"broke the training, at {traceback.extract_tb(raised.tb)[-2]}"
        elif capsys.readouterr().err.count("internal error") != 1 or session.result.run.internal_errors != 1:
            faults[label] = "was not reported and counted once"
        elif recwarn.list:
            faults[label] = f"warned: {recwarn[0].message}"
    assert not faults, "\n".join(f"a bug in {label} {fault}" for label, fault in faults.items())


@pytest.mark.usefixtures("bugs_are_survived")
@pytest.mark.parametrize(
    "part",
    [
        "gradblame.compat.hooks.existing_optimizers",
        "gradblame.compat.hooks.watch_updates",
        "gradblame.recorder.tracer.around_compiled_calls",
        "gradblame.kinds.wrong_backward.rules.formulas.watch_custom_functions",
        "gradblame.recorder.tracer.watch_constructors",
        "gradblame.session.session.Session.heard",
    ],
)
def test_a_start_that_fails_half_way_leaves_nothing_hooked(monkeypatch, capsys, part):
    before = global_state()
    monkeypatch.setattr(part, bug)
    with watched("deep") as session:
        assert global_state() == before
        train()
    assert (capsys.readouterr().err.count("internal error"), session.result.run.internal_errors) == (1, 1)


@pytest.mark.usefixtures("bugs_are_survived")
def test_a_bug_while_the_watch_is_built_lets_the_program_run_unwatched(monkeypatch, capsys):
    before = global_state()
    monkeypatch.setattr("gradblame.recorder.watch.Watch._add", bug)
    with gradblame.watch():
        assert global_state() == before
        train()
    assert "the program runs unwatched" in capsys.readouterr().err


@pytest.mark.usefixtures("bugs_are_survived")
def test_two_bugs_are_counted_and_only_the_first_is_printed(monkeypatch, capsys):
    monkeypatch.setattr(StaleGrads, "_applied_twice", bug)
    monkeypatch.setattr(Movement, "_look_at_all", lambda *_: [][0])
    with pytest.raises(RuntimeError, match="second time"), watched() as session:
        train()
        pass_twice()
    assert (capsys.readouterr().err.count("internal error"), session.result.run.internal_errors) == (1, 2)
    assert kinds(session) == ["stale-graph"]


def test_a_bug_while_pytorch_imports_dynamo_does_not_fail_the_import(tmp_path):
    source = """
        import sys, torch, gradblame
        with gradblame.watch():
            sys.modules["gradblame.compat.dynamo"].hidden_alone = None
            print("torch._dynamo" in sys.modules)
            torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
            print("torch._dynamo" in sys.modules)
    """
    done = python(tmp_path, str(write(tmp_path / "train.py", source)), env={"GRADBLAME_RAISE": ""})
    assert (done.returncode, done.stdout) == (0, "False\nTrue\n"), done.stderr
    assert done.stderr.count("internal error (") == 1


def test_under_the_projects_tests_a_bug_raises_with_its_own_traceback(monkeypatch):
    monkeypatch.setattr(StaleGrads, "_applied_twice", bug)
    with pytest.raises(InternalError) as raised, watched():
        train()
    assert "verdicts" in [each.name for each in traceback.extract_tb(raised.value.__cause__.__traceback__)]


def test_the_step_that_fails_counts_as_traced():
    model, optimizer = player()
    with pytest.raises(RuntimeError), watched() as session:
        update(model, optimizer)
        pass_twice()
    assert (session.result.run.steps, session.result.run.watched_closely) == (2, [[1, 2]])
