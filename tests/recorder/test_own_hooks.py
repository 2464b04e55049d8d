"""A program's own hooks and modes, and the parts of PyTorch that look at hooks, work as they do unwatched."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
import torch
from recorder.rig import assert_unchanged, each_of, train, watched
from torch import nn
from torch.autograd.function import FunctionCtx
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import gradblame
from gradblame.compat.nodes import made_at

at_each_level = pytest.mark.parametrize("level", ["normal", "deep"])
needs_buffers = pytest.mark.skipif(not hasattr(FunctionCtx, "input_grad_buffers"), reason="from torch 2.16")
needs_creation_hook = pytest.mark.skipif(
    not hasattr(torch.autograd.graph, "node_creation_hook"), reason="from torch 2.14"
)


def leaf():
    return torch.ones(2, dtype=torch.double, requires_grad=True)


def adding_into_buffers(factor=3.0, exposed=None, boxed=False):
    class Scale(torch.autograd.Function):
        boxed_grads_call = boxed

        @staticmethod
        def forward(ctx, _, x):
            return 3 * x

        @staticmethod
        def backward(ctx, grad):
            grad, buffer = grad.pop() if boxed else grad, ctx.input_grad_buffers[1]
            if exposed is not None:
                exposed.append((buffer is not None, sorted(vars(ctx))))
            if buffer is None:
                return None, factor * grad
            buffer.add_(grad, alpha=factor)
            return None, None

    return lambda x: Scale.apply("an argument with no gradient", x)


@needs_buffers
@at_each_level
@pytest.mark.parametrize("boxed", [False, True])
def test_a_backward_can_add_into_the_engines_buffers(level, boxed):
    def program():
        exposed, model = [], nn.Linear(4, 4)
        scale = adding_into_buffers(exposed=exposed, boxed=boxed)
        for _ in range(4):
            hidden = model(torch.randn(2, 4))
            loss = scale(hidden).square().sum() + hidden.sin().sum()
            loss.backward(retain_graph=True)
            loss.backward()
        assert all(is_exposed for is_exposed, _ in exposed)
        return exposed, model.weight.grad

    assert assert_unchanged(program, level) == []


@needs_buffers
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_nan_from_such_a_backward_is_still_placed(is_shared):
    scale = adding_into_buffers(torch.nan)
    with watched() as session:
        hidden = leaf().exp()
        scaled = scale(hidden)
        (scaled.sum() + (hidden.sin().sum() if is_shared else 0)).backward()
    (finding,) = session.result.findings
    assert (finding.kind, finding.blame.line) == ("non-finite", made_at(scaled.grad_fn).site.line)


@needs_buffers
@pytest.mark.parametrize(("factor", "kinds"), [(3.0, []), (4.0, ["wrong-backward"])])
def test_such_a_backward_can_be_checked(factor, kinds):
    scale = adding_into_buffers(factor)
    result = gradblame.check_gradients(lambda x: scale(y := x.exp()) + y.sin(), leaf())
    assert (result.ok, [finding.kind for finding in result.findings]) == (not kinds, kinds)


def selective(x):
    contexts = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mul.Tensor])
    return checkpoint(lambda y: (y * y).tanh(), x, use_reentrant=False, context_fn=contexts).tanh()


@at_each_level
@pytest.mark.parametrize("around", [[], [False], [True], [False, False], [True, False]], ids=str)
def test_a_selective_checkpoint_inside_others(level, around):
    def program():
        run, x = selective, leaf()
        for is_reentrant in around:
            run = partial(checkpoint, run, use_reentrant=is_reentrant)
        run(x).sum().backward()
        return x.grad

    assert assert_unchanged(program, level) == []


@at_each_level
def test_a_replaced_function_keeps_its_name_signature_and_attributes(level, monkeypatch):
    ddp = nn.parallel.DistributedDataParallel
    monkeypatch.setattr(ddp.no_sync, "mark", "the program's", raising=False)

    def program():
        functions = [ddp.no_sync, torch.amp.GradScaler._maybe_opt_step, nn.MultiheadAttention.__call__]
        functions += [torch.autograd._engine_run_backward, torch.utils.checkpoint.CheckpointFunction.backward]
        described = [(each.__qualname__, each.__doc__, str(inspect.signature(each))) for each in functions]
        return described, ddp.no_sync.mark, torch.set_anomaly_enabled.__name__

    assert_unchanged(program, level)


def gradcheck():
    torch.autograd.gradcheck(torch.sin, leaf())


def check_gradients():
    gradblame.check_gradients(torch.sin, leaf())


def show():
    gradblame.show(leaf().sum(), nn.Identity())


def show_in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(show).result()


def another_watch():
    with watched():
        train(1)


def noting_nodes(seen):
    return torch.autograd.graph.node_creation_hook(lambda node: seen.append(node.name()))


class NotingCalls(TorchFunctionMode):
    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(func.__name__)
        return func(*args, **kwargs or {})


def noting_saved(seen):
    return torch.autograd.graph.saved_tensors_hooks(lambda x: seen.append("saved") or x.detach(), lambda x: x)


each_stack = pytest.mark.parametrize(
    "noting", [pytest.param(noting_nodes, marks=needs_creation_hook), NotingCalls, noting_saved]
)


def hear(*logs):
    """Which of the logs grow with an operation, and whether its node is stamped."""
    before = [len(log) for log in logs]
    node = leaf().exp().grad_fn
    return [len(log) > size for log, size in zip(logs, before, strict=True)], made_at(node) is not None


@each_stack
@each_of(gradcheck, check_gradients, show, show_in_a_thread, another_watch, name="pause")
def test_a_pause_leaves_the_programs_hooks_where_they_are(noting, pause):
    outer, inner = [], []
    with watched():
        with noting(outer):
            with noting(inner):
                pause()
                assert hear(inner) == ([True], True)
            assert hear(outer, inner) == ([True, False], True)
        assert hear(outer, inner) == ([False, False], True)
    assert hear(outer, inner) == ([False, False], False)


@each_stack
def test_a_watch_may_begin_or_end_inside_the_programs_block(noting):
    first, second = [], []
    with ExitStack() as earlier, ExitStack() as later:
        earlier.enter_context(noting(first))
        with watched():
            earlier.close()
            assert hear(first) == ([False], True)
            later.enter_context(noting(second))
        assert hear(first, second) == ([False, True], False)
    assert hear(first, second) == ([False, False], False)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


@each_stack
@at_each_level
def test_the_programs_hooks_see_nothing_of_a_check(noting, level):
    def program():
        seen = []
        with noting(seen):
            Double.apply(leaf()).exp().sum().backward()
        return seen

    assert_unchanged(program, level)
