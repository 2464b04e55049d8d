"""Records what each suspect did in one forward and backward pass."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.interception import unobserved
from gradblame.compat.tensors import memory_of
from gradblame.source.sites import Locator
from gradblame.verify.observer import Observer
from gradblame.verify.straight_through import Sums
from gradblame.verify.suspects import Execution, Suspect
from gradblame.verify.tensors import is_inexact


class SuspectLog(Observer):
    def __init__(self, locator: Locator) -> None:
        super().__init__(locator, {})
        self._sums = Sums()
        self._last_cut: Suspect | None = None
        self._function_outputs: dict[int, tuple[Tensor, Suspect]] = {}
        # For a cut made directly on a Function's output, that Function.
        self.cut_from: dict[Suspect, Suspect] = {}

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._sums = Sums()
        self._function_outputs.clear()

    def on_cut(self, suspect: Suspect, results: list[Any], in_place: bool) -> list[Any]:
        with unobserved():
            values = [each.detach().clone() if isinstance(each, Tensor) else deepcopy(each) for each in results]
        suspect.executions.append(Execution(values))
        self._last_cut = suspect
        return results

    def on_operation(self, name: str, operands: list[Tensor], result: object) -> None:
        cut, self._last_cut = self._last_cut, None
        if cut and id(operands[0]) in self._function_outputs:
            self.cut_from[cut] = self._function_outputs[id(operands[0])][1]
        if isinstance(result, Tensor) and operands:
            for suspect in self._sums.follow(name, operands, result, cut):
                suspect.purpose = "straight-through"

    def on_write(self, suspect: Suspect, target: Tensor, before: Tensor, through: Suspect | None) -> None:
        suspect.executions.append(Execution([target - before if target.shape == before.shape else None], [before]))
        if through:
            through.written_through = True
        if isinstance(self._shared[memory_of(target)][1] if through else target, torch.nn.Parameter):
            suspect.purpose = "constraint"

    def on_function(self, suspect: Suspect, given: list[Tensor], now: Execution, outputs: list[Tensor]) -> None:
        suspect.executions.append(now)
        self._function_outputs.update((id(each), (each, suspect)) for each in outputs)
        node = next(each.grad_fn for each in outputs if each.grad_fn is not None)
        slots = {position: each.output_nr for position, each in enumerate(outputs) if each.grad_fn is node}
        edges = len(node.next_functions)
        # Parameters that the forward read without being given them. A nested pass may fill their `.grad` directly.
        hidden = dict(list(enumerate(given))[edges:])
        earlier: dict[int, Tensor] = {}

        def before(received: Any) -> None:
            now.received = {
                n: received[slot].detach().clone() for n, slot in slots.items() if received[slot] is not None
            }
            earlier.update((n, leaf.grad.clone()) for n, leaf in hidden.items() if leaf.grad is not None)

        def after(returned: Any, _received: Any) -> None:
            pairs = enumerate(returned[: len(given)])
            now.returned = {
                n: each.detach().clone() for n, each in pairs if each is not None and is_inexact(now.inputs[n])
            }
            for n, leaf in hidden.items():
                if leaf.grad is not None:
                    now.returned[n] = leaf.grad - earlier.get(n, 0)

        node.register_prehook(before)
        node.register_hook(after)

    def on_hook(self, suspect: Suspect, tensor: Tensor, hook: Any) -> Any:
        with unobserved():
            now = Execution([tensor.clone()], [tensor.clone()])
        suspect.executions.append(now)

        def recording(gradient: Tensor | None) -> Any:
            if gradient is None:
                return hook(gradient)
            now.received[0] = gradient.detach().clone()
            replaced = hook(gradient)
            now.returned[0] = (gradient if replaced is None else replaced).detach().clone()
            return replaced

        return recording
