"""What is known of the program's optimizers and modules: where each was made, and how it is set."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils.weak import WeakIdKeyDictionary

from gradblame.compare.capture.places import Places
from gradblame.compare.recording import Hyperparameter, Updater
from gradblame.compat import hooks
from gradblame.compat.dynamo import hidden, hidden_alone, is_being_inlined, unseen
from gradblame.compat.patches import Patches
from gradblame.source.sites import CallStack, frames_from

# They choose an implementation, and not what it computes.
_IMPLEMENTATION = ("foreach", "fused", "capturable", "differentiable")


@dataclass(slots=True)
class _Optimizer:
    made: CallStack | None = None
    age: int = 0
    schedule_calls: list[CallStack] = field(default_factory=list)
    schedule_steps: int = 0


class Optimizers:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._known = WeakIdKeyDictionary()
        self._held: set[int] = set()

    def install(self, patches: Patches) -> None:
        hooks.watch_new_optimizers(patches, self._made)
        for kind in (LRScheduler, ReduceLROnPlateau):
            _before_calls(patches, kind, "step", self._schedule_stepped)

    def _of(self, optimizer: Optimizer) -> _Optimizer:
        known: _Optimizer = self._known.setdefault(optimizer, _Optimizer())
        return known

    def _made(self, optimizer: Optimizer) -> None:
        known = self._of(optimizer)
        # Outside its constructors, which may be the user's too.
        frames = frames_from(sys._getframe(1))
        inside = [
            each for each in frames if each.f_code.co_name == "__init__" and each.f_locals.get("self") is optimizer
        ]
        known.made = known.made or self._places.locator.stack(inside[-1].f_back if inside else sys._getframe(1))

    def _schedule_stepped(self, schedule: Any) -> None:
        # Accelerate hands a schedule its wrapper of the optimizer.
        known = self._of(getattr(schedule.optimizer, "optimizer", schedule.optimizer))
        known.schedule_steps += 1
        # The first call is the constructor's.
        known.schedule_calls[1:] = [self._places.here()]

    def parameters(self) -> list[Tensor]:
        found = [each for optimizer in list(self._known) for each in hooks.parameters_of(optimizer)]
        # An optimizer that is made anew for each step goes on counting as the holder in between.
        self._held.update(map(id, found))
        return found

    def holds(self, tensor: Tensor) -> bool:
        return id(tensor) in self._held

    def rules_out_hand_updates(self, tensor: Tensor) -> bool:
        """Beside an optimizer, a bare tensor that follows its gradient is an input, such as an adversarial example."""
        return self.holds(tensor) or (bool(self._held) and not isinstance(tensor, nn.Parameter))

    def waiting(self) -> set[int]:
        """The ids of the weights whose optimizers are all yet to step."""
        held: dict[bool, set[int]] = {True: set(), False: set()}
        for optimizer, known in list(self._known.items()):
            held[bool(known.age)].update(id(each) for each in hooks.parameters_of(optimizer) if each.requires_grad)
        return held[False] - held[True]

    def stepping(self, optimizer: Optimizer, stack: CallStack) -> Iterator[tuple[Tensor, Updater]]:
        known, number = self._of(optimizer), self._places.optional
        known.age += 1
        calls: list[CallStack | None] = [*known.schedule_calls] or [None]
        for group in optimizer.param_groups:
            names = [name for name in optimizer.defaults if name not in _IMPLEMENTATION]
            updater = Updater(
                type(optimizer).__name__,
                number(stack),
                type(optimizer).__module__.startswith("torch.optim."),
                [Hyperparameter(name, numbers) for name in names if (numbers := _numbers(group.get(name)))],
                number(known.made),
                known.age - 1,
                known.schedule_steps,
                number(calls[0]),
                number(calls[-1]),
            )
            yield from ((parameter, updater) for parameter in group["params"])


def _numbers(setting: object) -> list[float]:
    items = setting if isinstance(setting, list | tuple) else [setting]
    numbers = [float(each) for each in items if isinstance(each, Real) or (torch.is_tensor(each) and each.numel() == 1)]
    return [each for each in numbers if abs(each) < 1e100]


class Modules:
    def __init__(self, places: Places) -> None:
        self._places = places
        self.made = WeakIdKeyDictionary()
        self.evaluated = WeakIdKeyDictionary()
        # For each module that has parameters, where each was made. A parameter itself must have no weak reference.
        self._owners = WeakIdKeyDictionary()

    def install(self, patches: Patches) -> None:
        note_parameter, note_module = unseen(self._parameter_made), unseen(self._module_made)

        @hidden
        def registered(owner: nn.Module, name: str, member: object) -> None:
            if not is_being_inlined() and member is not None:
                (note_module if isinstance(member, nn.Module) else note_parameter)(owner, name, member)

        patches.on_undo(modules.register_module_parameter_registration_hook(registered).remove)
        patches.on_undo(modules.register_module_module_registration_hook(registered).remove)
        _before_calls(patches, nn.Module, "train", self._mode_set)

    def _parameter_made(self, owner: nn.Module, name: str, _: object) -> None:
        stack = self._owners.setdefault(owner, {})[name] = self._places.here()
        self.made.setdefault(owner, stack)

    def _module_made(self, owner: nn.Module, name: str, module: object) -> None:
        if module not in self.made:
            self.made[module] = self._places.here()

    def _mode_set(self, module: nn.Module) -> None:
        self.evaluated[module] = self._places.here()

    def parameters(self) -> Iterator[tuple[Tensor, CallStack]]:
        for owner, places in list(self._owners.items()):
            yield from (
                (each, places[name]) for name, each in owner._parameters.items() if name in places and each is not None
            )


def _before_calls(patches: Patches, kind: type, name: str, callback: Callable[..., None]) -> None:
    original, callback = vars(kind)[name], unseen(callback)

    @hidden_alone
    def method(self: object, *args: Any, **kwargs: Any) -> Any:
        if not is_being_inlined():
            callback(self)
        return original(self, *args, **kwargs)

    patches.set(kind, name, method)
