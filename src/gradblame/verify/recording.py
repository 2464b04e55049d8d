"""Records what each suspect did in one forward and backward pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.interception import unobserved
from gradblame.source.sites import Locator
from gradblame.verify.observer import Observer, Sighting
from gradblame.verify.straight_through import Sums
from gradblame.verify.suspects import Call, Suspect
from gradblame.verify.tensors import is_inexact


class Recording(Observer):
    def __init__(self, locator: Locator) -> None:
        super().__init__(locator)
        self.suspects: dict[Hashable, Suspect] = {}
        self._sums = Sums()
        self._last_cut: Suspect | None = None
        self._function_outputs: dict[int, tuple[Tensor, Suspect]] = {}
        # For a cut made directly on a Function's output, that Function.
        self.cut_from: dict[Suspect, Suspect] = {}

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._sums = Sums()
        self._function_outputs.clear()

    def _note(self, sighting: Sighting, call: Call) -> Suspect:
        suspect = self.suspects.setdefault(
            sighting.key, Suspect(sighting.way, sighting.name, sighting.stack, sighting.code, trusted=sighting.trusted)
        )
        suspect.calls.append(call)
        return suspect

    def on_cut(self, sighting: Sighting, results: list[Any], in_place: bool) -> list[Any]:
        under_no_grad = not torch.is_grad_enabled()
        with unobserved():
            values = [each.detach().clone() if isinstance(each, Tensor) else deepcopy(each) for each in results]
        self._last_cut = self._note(sighting, Call(values))
        self._last_cut.under_no_grad = under_no_grad
        return results

    def on_operation(self, name: str, operands: list[Tensor], result: object) -> None:
        cut, self._last_cut = self._last_cut, None
        if cut and id(operands[0]) in self._function_outputs:
            self.cut_from[cut] = self._function_outputs[id(operands[0])][1]
        if isinstance(result, Tensor) and operands:
            for suspect in self._sums.follow(name, operands, result, cut):
                suspect.purpose = "a straight-through estimator"

    def on_write(self, sighting: Sighting, target: Tensor, before: Tensor, through: Sighting | None) -> None:
        suspect = self._note(sighting, Call([target - before if target.shape == before.shape else None], [before]))
        if isinstance(target, torch.nn.Parameter) or (
            through and isinstance(self._source_of(target), torch.nn.Parameter)
        ):
            suspect.purpose = "a constraint on a parameter"
        if through:
            self.suspects[through.key].written_through = True

    def on_function(self, sighting: Sighting, given: list[Tensor], inputs: list[Tensor], outputs: list[Tensor]) -> None:
        call = Call([each.detach().clone() for each in outputs], inputs)
        suspect = self._note(sighting, call)
        self._function_outputs.update((id(each), (each, suspect)) for each in outputs)
        node = next(each.grad_fn for each in outputs if each.grad_fn is not None)
        slots = {position: each.output_nr for position, each in enumerate(outputs) if each.grad_fn is node}
        edges = len(node.next_functions)
        # Parameters that the forward read without being given them. A nested pass may fill their `.grad` directly.
        hidden = dict(list(enumerate(given))[edges:])
        earlier: dict[int, Tensor] = {}

        def before(received: Any) -> None:
            call.received = {
                n: received[slot].detach().clone() for n, slot in slots.items() if received[slot] is not None
            }
            earlier.update((n, leaf.grad.clone()) for n, leaf in hidden.items() if leaf.grad is not None)

        def after(returned: Any, _received: Any) -> None:
            pairs = enumerate(returned[: len(inputs)])
            call.returned = {
                n: each.detach().clone() for n, each in pairs if each is not None and is_inexact(inputs[n])
            }
            for n, leaf in hidden.items():
                if leaf.grad is not None:
                    call.returned[n] = leaf.grad - earlier.get(n, 0)

        node.register_prehook(before)
        node.register_hook(after)

    def on_hook(self, sighting: Sighting, tensor: Tensor) -> Callable[..., Any]:
        with unobserved():
            value = tensor.detach().clone()
        call = Call([value], [value])
        self._note(sighting, call)

        def hook(gradient: Tensor | None) -> Any:
            if gradient is None:
                return sighting.code(gradient)
            call.received[0] = gradient.detach().clone()
            replaced = sighting.code(gradient)
            call.returned[0] = (gradient if replaced is None else replaced).detach().clone()
            return replaced

        return hook
