"""Ways in which a watch once crashed, changed or miscounted a program."""

import gc
import signal
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from recorder.rig import at_each_level, watched
from support import gradblame, python, write

from gradblame.kinds.stale_grad.rules import StaleGrads
from gradblame.ledger.journal import Journal
from gradblame.trackers.bookkeeper import Bookkeeper


def train(steps, each_step=lambda model, step: None):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss = model(torch.ones(2, 4, requires_grad=True)).square().mean()
        each_step(model, step)
        loss.backward()
        optimizer.step()


@at_each_level
def test_folds_that_train_in_threads_beside_the_main_one(level):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with watched(level) as session, ThreadPoolExecutor(3) as pool:
            folds = [pool.submit(train, 150) for _ in range(4)]
            train(150)
            for fold in folds:
                fold.result()
    finally:
        sys.setswitchinterval(interval)
    run = session.result.run
    assert (run.passes, [finding.message for finding in session.findings if finding.severity != "note"]) == (750, [])
    assert ("other threads" in " ".join(part.what for part in run.unchecked)) == (level != "light")


@at_each_level
def test_optimizers_that_die_while_the_collector_runs_at_every_allocation(level):
    thresholds = gc.get_threshold()
    with watched(level, figures=True) as session:
        gc.freeze()
        gc.set_threshold(1, 1, 1)
        try:
            for _ in range(4):
                model = torch.nn.Linear(4, 1)
                optimizer = torch.optim.SGD(model.parameters(), 0.01)
                optimizer.cycle = optimizer
                for _ in range(3):
                    optimizer.zero_grad()
                    (model(torch.ones(2, 4)).sum() * model.bias.detach().exp()).backward()
                    optimizer.step()
        finally:
            gc.set_threshold(*thresholds)
            gc.unfreeze()
    assert (session.result.run.passes, session.result.run.internal_errors) == (12, 0)


class Limit:
    def expire(self, *_):
        raise TimeoutError


def time_is_up(number, frame):
    del frame
    raise TimeoutError


@pytest.mark.parametrize("handler", [time_is_up, Limit().expire])
@pytest.mark.parametrize(
    ("owner", "name"),
    [(Bookkeeper, "after"), (Bookkeeper, "_look"), (Journal, "add_update"), (StaleGrads, "_applied_twice")],
)
def test_what_a_signal_handler_raises_inside_a_hook_reaches_the_program(monkeypatch, handler, owner, name):
    monkeypatch.delenv("GRADBLAME_RAISE")
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with watched() as session:
            with monkeypatch.context() as patch, pytest.raises(TimeoutError):
                patch.setattr(owner, name, lambda *_: signal.raise_signal(signal.SIGUSR1))
                train(2)
            torch.set_grad_enabled(True)
            train(2)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (session.result.run.internal_errors, session.result.run.moved >= 2) == (0, True)


def test_the_namespace_of_an_exec_is_not_kept():
    kept = []
    trial = "weight = torch.ones(3, requires_grad=True); weight.sum().backward(); kept.append(weakref.ref(weight))"
    with watched("deep"):
        exec(trial, {"torch": torch, "weakref": weakref, "kept": kept})
        gc.collect()
        assert kept[0]() is None


@pytest.mark.parametrize("level", ["light", "normal"])
def test_a_batch_of_over_a_thousand_passes_is_one_step(level):
    with watched(level) as session:
        weight = torch.nn.Parameter(torch.ones(2))
        optimizer = torch.optim.SGD([weight], 0.01)
        for _ in range(2):
            for _ in range(1100):
                weight.sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert (session.result.run.passes, session.result.run.steps) == (2200, 2)


@pytest.mark.parametrize("per_job", [1, 2])
def test_jobs_whose_optimizers_stay_alive_share_no_step(per_job):
    kept = []
    with watched() as session:
        for _ in range(3):
            weights = [torch.nn.Parameter(torch.ones(2)) for _ in range(per_job)]
            kept += [torch.optim.SGD([weight], 0.01) for weight in weights]
            for _ in range(5):
                for weight, optimizer in zip(weights, kept[-per_job:], strict=True):
                    optimizer.zero_grad()
                    weight.square().sum().backward()
                    optimizer.step()
    assert session.result.run.steps == 15


def test_tracing_ends_when_nothing_new_happens():
    with watched() as session:
        train(60)
    ((first, last),) = session.result.run.watched_closely
    assert first == 1 and last < 10


def test_a_call_that_first_runs_after_that_is_traced_all_the_same():
    def clamp_once(model, step):
        if step == 30:
            model.weight.data.clamp_(0, 0.001)

    with watched() as session:
        train(60, clamp_once)
    (finding,) = session.findings
    assert (finding.kind, finding.step) == ("hidden-write", 30)


@pytest.mark.slow
def test_a_thread_pool_does_not_crash_the_process(tmp_path):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        import torch

        def fold(number):
            model = torch.nn.Linear(4, 1)
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(400):
                optimizer.zero_grad()
                model(torch.ones(2, 4)).square().mean().backward()
                optimizer.step()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fold, range(8)))
        print("done")
    """
    done = gradblame(tmp_path, "run", write(tmp_path / "folds.py", source).name)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


@pytest.mark.slow
def test_pytorchs_own_test_case_does_not_see_the_mode_leave(tmp_path):
    pytest.importorskip("expecttest")
    source = """
        import torch
        from torch.testing._internal.common_utils import TestCase

        class TestLoop(TestCase):
            def test_sixty_steps(self):
                weight = torch.ones(1, requires_grad=True)
                for _ in range(60):
                    (weight * 2).sum().backward()
    """
    done = python(tmp_path, "-m", "pytest", "--gradblame", write(tmp_path / "test_loop.py", source).name)
    assert done.returncode == 0, done.stdout
