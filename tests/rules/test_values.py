"""The rule on non-finite values, on evidence that is built by hand; and what counts as a read of unset memory."""

from types import SimpleNamespace

import pytest
import torch
from recorder.rig import watched

from gradblame.kinds.non_finite.evidence.operands import facts_of
from gradblame.kinds.non_finite.evidence.values import Values
from gradblame.kinds.non_finite.rules import NonFiniteValues
from gradblame.kinds.non_finite.words.causes import Birth
from gradblame.kinds.non_finite.words.reasons import reason_for
from gradblame.kinds.unset_memory.evidence import UnsetMemory
from gradblame.ledger.records import Update
from gradblame.recorder import events
from gradblame.recorder.guard import Guard
from gradblame.recorder.watch import Watch
from gradblame.settings import Options

ROOT = Birth("Sqrt", None, 0, True, "backward", frozenset({"zero"}))


class ThoroughWatch(Watch):
    thorough = True


class Bench:
    """One weight, its optimizer, and the rule."""

    def __init__(self):
        self.weight = torch.zeros(2, requires_grad=True)
        self.optimizer = torch.optim.SGD([self.weight], 0.1)
        self.watch = ThoroughWatch([], Options(), Guard(print))
        self.journal, self.values = self.watch.journal, Values(self.watch)
        # The evidence gets no events: its part is played here.
        self.watch.get = {Values: self.values, UnsetMemory: UnsetMemory(self.watch)}.__getitem__
        self.watch._add(NonFiniteValues)
        self.update = Update(0, self.journal.optimizer_ref(self.optimizer), None, 0, 0, False)

    def tell(self, event):
        return [(each.cause.fate, each.cause.severity) for each in self.watch.verdicts(event)]

    def backward(self, birth):
        self.weight.grad = torch.full((2,), torch.nan if birth else 1.0)
        self.values.gradients.bad = birth
        if birth:
            self.values.births.set(self.weight.grad, birth)
        return self.tell(events.PassFinished(SimpleNamespace(record=SimpleNamespace(stack=None, parent=None)), None))


def test_a_bad_gradient_is_an_error_once_an_update_uses_it():
    bench = Bench()
    assert bench.backward(ROOT) == []
    assert bench.tell(events.UpdateStarting(bench.update)) == [("update", "error")]


def test_a_gradient_that_is_cleaned_first_is_no_fault():
    bench = Bench()
    bench.backward(ROOT)
    bench.weight.grad.nan_to_num_()
    assert bench.tell(events.UpdateStarting(bench.update)) + bench.tell(events.RunEnded(True)) == []


def test_a_bad_gradient_that_no_update_used_is_a_note():
    bench = Bench()
    bench.backward(ROOT)
    assert bench.tell(events.RunEnded(True)) == [("gradients", "note")]


def test_skipped_passes_are_a_fault_only_if_no_scale_could_help():
    bench = Bench()
    assert not any(bench.backward(birth) for birth in [*[ROOT] * 20, None, *[ROOT] * 30])
    assert bench.backward(ROOT) == [("every pass", "error")]


@pytest.mark.parametrize(
    ("function", "operands", "reason"),
    [
        (torch.log, [[-1.0, 0.0]], "`log` of a negative number"),
        (torch.log, [[1.0, 0.0]], "`log` of 0"),
        (torch.div, [[1.0, 1.0], [1.0, 0.0]], "a division by zero"),
        (torch.div, [[0.0, 1e30], [1.0, 1e-30]], "`div` overflowing"),
        (torch.pow, [[0.0, 1e30], [2.0, 2.0]], "`pow` overflowing"),
        (torch.pow, [[0.0, 1e30], [-1.0, -1.0]], "a negative power of 0"),
    ],
)
def test_the_reason_comes_from_the_offending_element(function, operands, reason):
    tensors = list(map(torch.tensor, operands))
    result = function(*tensors)
    birth = Birth(function.__name__, None, 0, bool(result.isnan().any()), "forward", facts_of(tensors, result))
    assert reason_for(birth)[0] == reason


def findings_with(noise):
    with watched() as session:
        weight = torch.ones(4, requires_grad=True)
        (weight * noise(torch.empty(4)).nan_to_num().clamp(-1, 1)).sum().backward()
    return [finding.kind for finding in session.result.findings]


@pytest.mark.parametrize("method", ["sign", "sign_", "abs_", "tanh_", "neg_", "nan_to_num_", "round_"])
def test_any_arithmetic_reads_unset_memory(method):
    assert findings_with(lambda x: getattr(x, method)()) == ["unset-memory"]


@pytest.mark.parametrize(
    "fill",
    [
        torch.Tensor.zero_,
        torch.Tensor.normal_,
        torch.Tensor.exponential_,
        torch.Tensor.bernoulli_,
        torch.nn.init.trunc_normal_,
        torch.nn.init.ones_,
        lambda x: torch.nn.init.orthogonal_(x.view(2, 2)).view(4),
        lambda x: (torch._foreach_zero_([x]), x)[1],
        lambda x: torch.rand(4, out=x),
    ],
)
def test_a_fill_does_not(fill):
    assert findings_with(fill) == []
