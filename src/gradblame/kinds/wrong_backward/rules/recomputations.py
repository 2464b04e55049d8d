"""A checkpoint or a reversible block must compute in the backward pass what it computed in the forward pass."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import zip_longest
from typing import Any

import torch

from gradblame.compat.checkpoints import is_reentrant_checkpoint
from gradblame.compat.errors import Failure
from gradblame.compat.interception import failing_node
from gradblame.compat.nodes import made_at
from gradblame.compat.tensors import distinct, is_readable
from gradblame.kinds.wrong_backward.evidence import Recomputation, Recomputations, TensorSample
from gradblame.kinds.wrong_backward.words.causes import CheckpointWithoutGraph, Reason, RecomputationDiffers
from gradblame.ledger.weights import Weight
from gradblame.recorder.events import Failed, PassFinished
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.trackers.bookkeeper import Bookkeeper

# A checkpoint repeats itself bit for bit, but for the choice of kernel. A reversible block adds the rounding of its
# inverse. Each is a least share of the values, and a multiple of their precision.
_EXACT, _INVERTED = (1e-3, 2), (0.02, 16)


class DifferingRecomputations(Tracker):
    needs = (Bookkeeper, Recomputations)

    @on(PassFinished)
    def _compare(self, event: PassFinished) -> Found:
        record = event.active.record
        made = self.watch.get(Recomputations).made if record.parent is None else ()
        # In the order of the forward pass, whose first fault is the one to fix.
        for again in reversed(made):
            block = again.block
            is_torchs = block.function is None or is_reentrant_checkpoint(block.function)
            key = ("recomputed", block.stack.site) if is_torchs else block.function
            if key in self.watch.found:
                continue
            pair = _first_difference(again) if block.function is None else _furthest_root(again, is_torchs)
            if pair is None:
                continue
            then, now, error = pair
            reason = self._reason(again, then, now)
            is_clear = reason != "state" or error > _tolerance(_INVERTED, then, now)
            if not is_torchs and not (is_clear and self._is_the_forward_again(again, reason)):
                continue
            is_clear &= is_torchs or reason != "state" or not block.has_steps
            starved = self._starved(block.weights) if reason == "state" and record.fills_grad else []
            facts = self._facts(again, then, reason, starved)
            facts["severity"] = "warning" if is_clear else "note"
            # What the user sees is then a layer that doesn't learn.
            kind: Any = "cut-gradient" if starved and is_clear else "wrong-backward"
            yield RecomputationDiffers(kind=kind, key=key, again=again.stack, error=error, **facts)

    def _reason(self, again: Recomputation, then: TensorSample | None, now: TensorSample | None) -> Reason:
        if again.is_redrawn:
            return "redrawn"
        if _other_weights(again):
            return "other weights"
        if then and now and _share_memory(then, now):
            return "written"
        return "own stream" if again.block.has_own_stream else "state"

    def _is_the_forward_again(self, again: Recomputation, reason: Reason) -> bool:
        """Not every pass inside a backward is a recomputation: a solver's adjoint runs its model at other points."""
        if reason == "other weights":
            made = self.watch.get(Recomputations).made
            return again.starts_from_inputs and any(
                again.weights.keys() <= other.block.weights.keys() for other in made
            )
        if not again.weights:
            return again.starts_from_inputs and reason == "redrawn"
        return all(again.block.weights[weight] == uses for weight, uses in again.weights.items())

    def _starved(self, weights: Collection[Weight]) -> list[Weight]:
        """Those that an optimizer holds, and that have no gradient or one of zeros."""
        optimizers = dict.fromkeys(optimizer for weight in weights for optimizer in weight.optimizers)
        held = ((self.watch.accounts.get(param), param) for each in optimizers for param in each.parameters)
        return [
            weight
            for weight, param in held
            if weight
            and weight in weights
            and param.requires_grad
            and (param.grad is None or (is_readable(param.grad) and not distinct(param.grad).any()))
        ]

    def _facts(
        self, again: Recomputation, then: TensorSample | None, reason: Reason, starved: list[Weight]
    ) -> dict[str, Any]:
        block, others = again.block, _other_weights(again)
        names = self.watch.names.of_weights({*block.weights, *others})

        def layers(weights: Iterable[Weight]) -> list[str]:
            return list(dict.fromkeys(names[w].rpartition(".")[0] or names[w] for w in weights if w in names))

        # A frozen layer is not among the recomputation's weights, even where it ran again.
        replaced = {weight for weight in block.weights if others and weight.optimizers and weight not in again.weights}
        operation, parting = block.draw if block.draw and reason == "redrawn" else (None, then and then.stack)
        return {
            "step": block.step,
            "function": None if is_reentrant_checkpoint(block.function) else block.function and block.function.__name__,
            "stack": block.stack,
            "reason": reason,
            "parting": parting,
            "operation": operation,
            "layers": layers(sorted(block.weights, key=lambda weight: weight not in replaced)),
            "other_layers": layers(others),
            "starved": layers(starved),
        }

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        step = self.journal.step
        if event.failure is Failure.CHECKPOINT_WITHOUT_GRAPH:
            stack = made_at(node) if (node := failing_node(event.error)) else None
            focus = None if stack else self.watch.focus_for(step)
            yield CheckpointWithoutGraph(kind="cut-gradient", step=step, stack=stack, focus=focus)
        elif event.failure is Failure.CHECKPOINT_MISMATCH:
            facts: dict[str, Any] = {"step": step, "function": None, "stack": None, "reason": "state"}
            for again in self.watch.get(Recomputations).made[-1:]:
                then, now = _first_unlike(again)
                facts = self._facts(again, then or now, self._reason(again, None, None), [])
                facts["saved"] = _describe(then), _describe(now)
                pairs = zip(then.shape, now.shape, strict=False) if then and now else ()
                facts["has_grown"] = {new / old for old, new in pairs if old and old != new} == {2}
                facts["joined"] = again.joined if facts["has_grown"] else None
            focus = None if facts["stack"] else self.watch.focus_for(step)
            yield RecomputationDiffers(kind="wrong-backward", again=event.stack, raised=True, focus=focus, **facts)


def _tolerance(scale: tuple[float, int], *samples: TensorSample) -> float:
    precisions = [torch.finfo(sample.dtype).eps for sample in samples if sample.dtype.is_floating_point]
    return max(scale[0], scale[1] * max(precisions, default=0))


def _distances(pairs: list[tuple[TensorSample, TensorSample]]) -> list[float]:
    """Each as a share of the first's values. The host waits for a device only once."""
    found = []
    for then, now in pairs:
        assert then.values is not None and now.values is not None
        found.append(((then.values - now.values).norm() / then.values.norm().maximum(now.values.norm())).nan_to_num())
    return torch.stack([each.to(found[0].device) for each in found]).tolist() if found else []


def _can_be_compared(then: TensorSample, now: TensorSample) -> bool:
    return (
        then.values is not None
        and now.values is not None
        and (then.shape, then.values.device) == (now.shape, now.values.device)
    )


def _share_memory(then: TensorSample, now: TensorSample) -> bool:
    storage = then.storage and then.storage()
    return storage is not None and now.storage is not None and storage is now.storage()


def _first_difference(again: Recomputation) -> tuple[TensorSample, TensorSample, float] | None:
    """Backward uses the tensors that the recomputation saves, so those must be the forward's."""
    pairs = [
        (then, now)
        for then, now in zip(again.block.samples, again.samples, strict=False)
        # The very same tensor, such as a weight.
        if _can_be_compared(then, now) and not (_share_memory(then, now) and then.version == now.version)
    ]
    differing = [
        (*pair, far) for pair, far in zip(pairs, _distances(pairs), strict=True) if far > _tolerance(_EXACT, *pair)
    ]
    return (*differing[0][:2], max(far for _, _, far in differing)) if differing else None


def _furthest_root(again: Recomputation, is_torchs: bool) -> tuple[TensorSample, TensorSample, float] | None:
    """A nested pass starts from values that the forward computed too."""
    block, found = again.block, []
    if is_torchs and [root.shape for root in again.samples] != [output.shape for output in block.samples]:
        return None
    for root in again.samples:
        # Some Functions start the pass from a sum of the outputs times their gradients.
        known = block.samples if root.shape else block.samples[-block.outputs :]
        pairs = [(then, root) for then in known if _can_be_compared(then, root)]
        measured = [(*pair, far) for pair, far in zip(pairs, _distances(pairs), strict=True)]
        found += sorted(measured, key=lambda each: each[2])[:1]
    differing = (each for each in found if each[2] > _tolerance(_EXACT, *each[:2]))
    return max(differing, key=lambda each: each[2], default=None)


def _other_weights(again: Recomputation) -> list[Weight]:
    """Those of the recomputation, if it has some and they are not the forward's."""
    saved = [sample.weight for sample in again.samples if sample.weight and sample.weight.is_parameter]
    others = [weight for weight in (*again.weights, *saved) if weight not in again.block.weights]
    return others if again.block.weights else []


def _first_unlike(again: Recomputation) -> tuple[TensorSample | None, TensorSample | None]:
    for then, now in zip_longest(again.block.samples, again.samples):
        if then is None or now is None or (then.shape, then.dtype) != (now.shape, now.dtype):
            return then, now
    return None, None


def _describe(sample: TensorSample | None) -> str:
    return (
        f"a {str(sample.dtype).removeprefix('torch.')} tensor of shape {list(sample.shape)}"
        if sample
        else "nothing more"
    )
