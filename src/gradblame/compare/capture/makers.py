"""Where the program's modules and optimizers were made, and how they are set."""

from __future__ import annotations

import ast
import math
import sys
import weakref
import zlib
from collections import defaultdict
from numbers import Real
from types import CodeType
from typing import Any

from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils.weak import WeakIdKeyDictionary

from gradblame.compare.capture.sketching import can_read, sketch
from gradblame.compare.recording import Hyperparameter, Line, StackId, Updater
from gradblame.compat.objects import is_a, items_of, namespace
from gradblame.compat.patches import Patches
from gradblame.compat.wrapping import Args, wrap
from gradblame.ledger.records import OptimizerRef, Update
from gradblame.recorder.events import Registered
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.events import event_at
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import source_at
from gradblame.trackers.registrations import Registrations

# They choose an implementation, and not what it computes.
_IMPLEMENTATION = ("foreach", "fused", "capturable", "differentiable")


class Places:
    """Gives each call stack a number, and at the end the lines behind the numbers."""

    def __init__(self) -> None:
        self.numbers: dict[CallStack, StackId] = {}

    def number(self, stack: CallStack) -> StackId:
        return self.numbers.setdefault(stack, len(self.numbers))

    def optional(self, stack: CallStack | None) -> StackId | None:
        return None if stack is None else self.number(stack)

    def tables(self) -> tuple[list[Line], list[list[int]]]:
        sites: dict[tuple[Site, bool], int] = {}
        stacks = []
        for stack in self.numbers:
            calls = [(site, False) for site in stack.calls] + ([(stack.library, True)] if stack.library else [])
            stacks.append([sites.setdefault(call, len(sites)) for call in calls])
        return [_line(*call) for call in sites], stacks


def _line(site: Site, in_library: bool) -> Line:
    event, node = event_at("made", site, ""), source_at(site)
    statement = node.statement.node if node else None
    # Of an `if` or a `for`, only the line counts.
    text = (event.code or "").strip() if statement is None or hasattr(statement, "body") else ast.unparse(statement)
    checksum = zlib.crc32(text.encode(errors="replace"))
    return Line(event.file, event.line, event.code, event.column, event.end_column, in_library, checksum)


class Makers(Tracker):
    needs = (Registrations,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.places = Places()
        # For each module: where it was made, and where `train` or `eval` was last called.
        self.made, self.evaluated = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        # Each call of `scheduler.step()`. The first is made by the scheduler's constructor.
        self._schedules: dict[OptimizerRef, list[CallStack]] = defaultdict(list)
        self._schedulers: dict[OptimizerRef, weakref.ref[Any]] = {}
        # For each group of the optimizer that is stepping.
        self._states: list[dict[str, float]] = []

    def install(self, patches: Patches) -> None:
        wrap(patches, nn.Module, "train", before=lambda args: self.guard.call(self._mode_set, args))
        for kind in (LRScheduler, ReduceLROnPlateau):
            wrap(patches, kind, "step", before=lambda args: self.guard.call(self._schedule_stepped, args))

    def stack(self) -> CallStack:
        return self.locator.stack(sys._getframe(1))

    def here(self) -> StackId:
        return self.places.number(self.stack())

    @on(Registered)
    def _registered(self, event: Registered) -> None:
        self.made.setdefault(event.owner if is_a(event.member, Tensor) else event.member, self.stack())

    def _mode_set(self, args: Args) -> None:
        self.evaluated[args[0]] = self.stack()

    def _schedule_stepped(self, args: Args) -> None:
        for known in self.optimizers:
            if known.is_behind(dict.get(namespace(args[0]), "optimizer")):
                self._schedules[known].append(self.stack())
                self._schedulers[known] = weakref.ref(args[0])

    @property
    def optimizers(self) -> list[OptimizerRef]:
        """Those that were made or have stepped during the recording."""
        return [each for each in self.journal.optimizers.values() if each.made or each.updates]

    def waiting(self) -> set[int]:
        """The ids of the weights whose optimizers have all made no update yet."""
        held: dict[bool, set[int]] = {True: set(), False: set()}
        for optimizer in self.optimizers:
            held[bool(optimizer.updates)].update(id(each) for each in optimizer.parameters if each.requires_grad)
        return held[False] - held[True]

    def note_state(self, update: Update) -> None:
        """Call before the update. One with a closure has changed its state by the time that it writes a weight."""
        fields = namespace(update.optimizer.ref())
        self._states = [_norms(fields.get("state", {}), group["params"]) for group in fields.get("param_groups", ())]

    def updaters_of(self, update: Update) -> dict[int, Updater]:
        """By the id of each of the optimizer's weights."""
        known, places = update.optimizer, self.places
        kind, fields, schedule = type(known.ref()), namespace(known.ref()), self._schedules[known]
        names = [name for name in fields.get("defaults", ()) if name not in _IMPLEMENTATION]
        found: dict[int, Updater] = {}
        position = namespace(self._schedulers[known]()).get("last_epoch") if known in self._schedulers else None
        for number, group in enumerate(fields.get("param_groups", ())):
            updater = Updater(
                kind.__name__,
                places.number(update.stack),
                is_builtin=kind.__module__.startswith("torch.optim."),
                settings=[Hyperparameter(name, numbers) for name in names if (numbers := _numbers(group.get(name)))],
                made=places.optional(known.made),
                # The journal may have counted this update already.
                age=known.updates - (update in self.journal.updates),
                schedule_steps=len(schedule),
                schedule_made=places.number(schedule[0]) if schedule else None,
                schedule_stepped=places.number(schedule[-1]) if schedule else None,
                state=self._states[number] if number < len(self._states) else None,
                schedule_at=position if type(position) is int else None,
            )
            found |= dict.fromkeys(map(id, group["params"]), updater)
        return found

    def statements_of(self, code: CodeType) -> list[CallStack]:
        """Each line of one of the user's functions, by its last instruction."""
        if not self.locator.is_user(code):
            return []
        lines = {line: end - 2 for _, end, line in code.co_lines() if line}
        # The first is only its heading, unless it is a lambda.
        body = sorted(lines)[1:] or list(lines)
        return [self.locator.stack_of_site(self.locator.site(code, lines[line])) for line in body]


def _norms(state: dict[Tensor, Any], weights: list[Tensor]) -> dict[str, float]:
    norms: dict[str, float] = defaultdict(float)
    for parts in (state.get(each, {}) for each in weights):
        for name, part in parts.items() if is_a(parts, dict) else ():
            if type(name) is str and is_a(part, Tensor) and can_read(part):
                norms[name] = math.hypot(norms[name], sketch(part).norm)
    return dict(norms)


def _numbers(setting: Any) -> list[float]:
    items = [each for _, each in items_of(setting)] if is_a(setting, list | tuple) else [setting]
    numbers = [float(each) for each in items if isinstance(each, Real) or (is_a(each, Tensor) and each.numel() == 1)]
    return [each for each in numbers if abs(each) < 1e100]
