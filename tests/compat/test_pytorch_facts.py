"""What gradblame assumes of PyTorch. Nothing here is watched: a failure means that a release has moved a fact."""

import gc
import re
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.fx.traceback
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from gradblame.compat import nodes, support
from gradblame.compat.errors import Failure, failure_of, outdated_tensor
from gradblame.compat.hooks import note_saved_tensor_hooks
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import is_finite, is_readable


def leaf(size=2):
    return torch.ones(size, requires_grad=True)


class Names(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(func.__self__.__name__ if func.__name__ == "__get__" else func.__name__)
        return func(*args, **kwargs or {})


def test_every_private_part_is_there():
    assert (support.obstacle_to_watching(), support.obstacle_to_tracing()) == (None, None)


def test_every_pass_goes_through_one_function_with_these_arguments(monkeypatch):
    calls, original = [], torch.autograd._engine_run_backward

    def spy(roots, *args, **kwargs):
        calls.append((args[1], args[2], len(args[3]), kwargs["accumulate_grad"]))
        return original(roots, *args, **kwargs)

    monkeypatch.setattr(torch.autograd, "_engine_run_backward", spy)
    x = leaf(1)
    x.exp().backward(retain_graph=True)
    torch.autograd.grad(x.exp(), x, create_graph=True)
    checkpoint(torch.exp, x, use_reentrant=True).backward()
    assert calls == [(True, False, 0, True), (True, True, 1, False), *[(False, False, 0, True)] * 2]


def test_anomaly_mode_stores_what_format_stack_returns(monkeypatch):
    stamp = ["a stamp"]
    monkeypatch.setattr(torch.fx.traceback, "format_stack", lambda: stamp)
    with torch.autograd.set_detect_anomaly(True, check_nan=False):
        assert leaf().exp().grad_fn.metadata[nodes.ANOMALY_KEY] is stamp


@pytest.mark.skipif(not hasattr(torch.autograd.graph, "node_creation_hook"), reason="from torch 2.14")
def test_the_creation_hook_is_thread_local_and_sees_a_nodes_inputs():
    seen, start = [], leaf().exp()
    with torch.autograd.graph.node_creation_hook(lambda node: seen.append(node.next_functions)):
        thread = threading.Thread(target=start.sin)
        thread.start()
        thread.join()
        start.cos()
    assert seen == [((start.grad_fn, 0),)]


def test_sequence_numbers_count_up_for_each_thread_and_a_leafs_is_the_largest():
    start = leaf().exp()
    number = nodes.next_sequence()
    assert nodes.sequence(start.grad_fn) == number - 1
    assert nodes.sequence(start.grad_fn.next_functions[0][0]) == nodes.LEAF_SEQUENCE
    with ThreadPoolExecutor(1) as pool:
        assert nodes.sequence(pool.submit(start.sin).result().grad_fn) == 0
    assert nodes.next_sequence() == number


def test_a_failing_pass_frees_the_nodes_that_are_newer_than_the_one_that_failed():
    x = leaf()
    older, written, newer = x.exp(), x.tanh(), x.sigmoid()
    written.detach().add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        (older + written + newer).sum().backward()
    assert [nodes.is_freed(each.grad_fn) for each in (older, written, newer)] == [False, False, True]
    assert any(saved.complaint for saved in nodes.saved_by(written.grad_fn))


def test_a_node_that_saves_nothing_can_be_passed_twice():
    x = leaf(1)
    loss = x + 2
    loss.backward(), loss.backward()
    assert (x.grad.item(), nodes.is_freed(loss.grad_fn)) == (2, False)


def test_reading_a_saved_tensor_under_a_checkpoint_recomputes_but_saved_by_does_not():
    runs, patches = [], Patches()
    note_saved_tensor_hooks(patches)
    try:
        before = leaf().exp()
        inside = checkpoint(lambda x: (runs.append(1), x.exp())[1], before, use_reentrant=False)
        counts = [len(list(nodes.saved_by(each.grad_fn))) for each in (before, inside, inside.exp())]
    finally:
        patches.undo()
    assert (counts, len(runs)) == ([1, 0, 1], 1)
    assert (inside.grad_fn._saved_result.shape, len(runs)) == ((2,), 2)


def test_saved_tensor_hooks_switch_the_inplace_check_off():
    x = leaf(1)
    with torch.autograd.graph.saved_tensors_hooks(lambda each: each.detach(), lambda each: each):
        result = x.exp()
    result.detach().zero_()
    result.backward()
    assert x.grad.item() == 0


def test_looking_for_the_written_tensor_leaves_the_error_in_place():
    result = leaf(3).exp()
    result.detach().add_(1)
    (saved,) = nodes.saved_by(result.grad_fn)
    assert nodes.written_tensor(result.grad_fn, saved).data_ptr() == result.data_ptr()
    with pytest.raises(RuntimeError, match="inplace") as raised:
        result.sum().backward()
    named = outdated_tensor(str(raised.value))
    assert (named.shape, named.version, named.expected) == ((3,), 1, 0)


def test_asking_a_written_view_for_its_node_makes_a_new_one_but_producer_does_not():
    base = leaf().exp()
    view = base[0]
    base.mul_(2)
    number = nodes.next_sequence()
    assert (nodes.producer(view), nodes.next_sequence()) == (base.grad_fn, number)
    assert nodes.sequence(view.grad_fn) >= number


def test_these_writes_bump_no_version():
    weight, norm = nn.Parameter(torch.ones(2)), nn.BatchNorm1d(2)
    before = norm.running_mean._version
    weight.data.uniform_()
    weight.detach().numpy()[0] = 2
    weight.grad = torch.ones(2)
    torch.optim.Adam([weight], fused=True).step()
    norm(torch.randn(3, 2))
    assert (weight._version, norm.running_mean._version) == (0, before)


def test_step_hooks_fire_twice_for_a_step_that_calls_its_base():
    class Wrapping(torch.optim.SGD):
        def step(self):
            super().step()

    torch.optim.SGD([leaf()])
    fired = []
    with register_optimizer_step_post_hook(lambda *_: fired.append(1)):
        Wrapping([leaf()]).step()
    assert len(fired) == 2


def test_a_hook_that_closes_over_its_node_keeps_the_graph_until_it_is_removed():
    gc.disable()
    try:
        x = leaf()
        alive, node = weakref.ref(x), x.exp().grad_fn
        handle = node.register_hook(lambda *_, node=node: None)
        del x, node
        assert alive() is not None
        handle.remove()
        assert alive() is None
    finally:
        gc.enable()


def test_a_function_mode_sees_cuts_but_not_the_legacy_constructors():
    x = leaf(1)
    with Names() as mode:
        x.detach(), x.data, x.item(), torch.tensor(1), torch.empty(1).zero_()
        torch.FloatTensor(2), torch.Tensor(2, 2)
    assert mode.seen == ["detach", "data", "item", "tensor", "empty", "zero_"]


def test_a_function_mode_turns_the_transformers_fast_path_off():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1).eval()
    batch, padding = torch.randn(1, 3, 4), torch.tensor([[False, False, True]])
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        assert not encoder(batch, src_key_padding_mask=padding)[0, 2].any()
        with Names():
            assert encoder(batch, src_key_padding_mask=padding)[0, 2].any()


def test_swap_tensors_refuses_a_tensor_with_a_weak_reference():
    first = torch.ones(1)
    reference = weakref.ref(first)
    with pytest.raises(RuntimeError, match="weakref"):
        torch.utils.swap_tensors(reference(), torch.ones(1))


def test_tensors_whose_values_cannot_be_read_are_passed_over():
    emptied, shrunk = torch.full([4], torch.nan), torch.full([4], torch.nan)
    emptied.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(8)
    wrapped = []
    torch.vmap(lambda row: (wrapped.append(is_readable(row)), row)[1])(torch.ones(2, 2))
    for tensor in (emptied, shrunk, torch.full([1], torch.nan).to_sparse(), torch.ones(1, device="meta")):
        assert (is_readable(tensor), is_finite(tensor)) == (False, True)
    assert (wrapped, is_finite(shrunk[:1].expand(9))) == ([False], False)


def passed_twice(loss):
    loss.backward(), loss.backward()


def view_of_a_written_base():
    base = leaf().exp()
    first, _ = base.unbind()
    base.add_(1)
    first.sin()


def nan_in_anomaly_mode():
    with torch.autograd.set_detect_anomaly(True), warnings.catch_warnings(action="ignore"):
        (leaf(1) - 2).sqrt().backward()


ERRORS = {
    Failure.FREED: lambda: passed_twice(leaf(1).exp()),
    Failure.OUTDATED: lambda: leaf(1).exp().add_(1).backward(),
    Failure.LEAF_WRITTEN: lambda: leaf().add_(1),
    Failure.VIEW_WRITTEN: lambda: leaf().exp().unbind()[0].add_(1),
    Failure.BASE_WRITTEN: view_of_a_written_base,
    Failure.NO_GRAPH: lambda: torch.ones(1).backward(),
    Failure.NO_INPUT_GRAPH: lambda: torch.autograd.grad(leaf(1).exp(), torch.ones(1)),
    Failure.UNUSED_INPUT: lambda: torch.autograd.grad(leaf(1).exp(), leaf()),
    Failure.NAN_GRADIENT: nan_in_anomaly_mode,
    Failure.BAD_VALUES: lambda: torch.distributions.Normal(torch.tensor(torch.nan), 1, validate_args=True),
    Failure.MAYBE_NAN: lambda: nn.BCELoss()(torch.tensor([torch.nan]), torch.ones(1)),
    Failure.NUMPY_OF_GRAPH: lambda: leaf().numpy(),
    Failure.OTHER: lambda: torch.autograd.backward([leaf(1).exp()], inputs=[]),
    None: lambda: torch.ones(2) @ torch.ones(3),
}


@pytest.mark.parametrize("failure", ERRORS, ids=lambda failure: getattr(failure, "name", "none"))
def test_each_error_is_still_known_by_its_text(failure):
    with pytest.raises((RuntimeError, ValueError)) as raised:
        ERRORS[failure]()
    assert failure_of(raised.value) is failure


def test_a_nodes_name_gives_its_operation():
    node = leaf().exp().grad_fn
    assert re.fullmatch(r"Exp(Backward0)?", node.name()) and nodes.operation(node) == "Exp"
