"""Records the first steps of the training in this process."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradblame.compare.capture.formats import SentFormats, format_name, formats_in_graph, watch_compiled_formats
from gradblame.compare.capture.makers import Modules, Optimizers
from gradblame.compare.capture.places import Places, names_of
from gradblame.compare.capture.sketching import unobserved
from gradblame.compare.capture.steps import Followed, Round, Steps
from gradblame.compare.capture.tracing import Tracing
from gradblame.compare.capture.values import TracedValues, saved_values
from gradblame.compare.recording import RecordedRank, RecordedWeight, Step
from gradblame.compare.tolerance import coarsest
from gradblame.compat import hooks, modes
from gradblame.compat.collectives import watch_replication
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import allow_swaps
from gradblame.graph.walk import Graph
from gradblame.recorder.guard import Guard
from gradblame.source.sites import CallStack, Locator


class StepRecorder:
    """`began` is called at each backward pass. `enough` gets the recording once it is whole, and must not return."""

    def __init__(
        self,
        steps: int,
        locator: Locator,
        guard: Guard,
        enough: Callable[[RecordedRank], NoReturn],
        began: Callable[[], None] = lambda: None,
        most_steps: int = 0,
    ) -> None:
        self._wanted, self._most = steps, max(steps, most_steps)
        self._guard = guard
        self._enough = enough
        self._began = began
        self._patches = Patches()
        self._places = places = Places(locator)
        self._optimizers, self._modules = Optimizers(places), Modules(places)
        self._values = TracedValues(places, guard, self._is_weight)
        self._steps = Steps(self._steps_wanted, self._values, self._complete)
        self._tracing = Tracing(places, guard, self._values, self._steps, self._optimizers)
        self._made: dict[int, CallStack] = {}
        self._compiled_formats: set[str] = set()
        self._open_passes = 0
        self._ranks = 0, 1

    def start(self) -> None:
        patches, call = self._patches, self._guard.call
        allow_swaps(patches)
        hooks.watch_passes(
            patches,
            lambda engine_call: call(self._begin_pass, engine_call),
            lambda fed, engine_call, result: call(self._end_pass, fed, engine_call, result),
            lambda fed, engine_call, _: call(self._end_pass, [], engine_call, ()),
        )
        hooks.watch_updates(
            patches,
            lambda optimizer, has_closure: call(self._before_update, optimizer, has_closure),
            lambda _: call(self._after_update),
        )
        watch_compiled_formats(patches, self._compiled_formats.update, call)
        watch_replication(patches, SentFormats(self._note_sent), call)
        for part in (self._optimizers, self._modules, self._tracing):
            part.install(patches)

    def stop(self) -> None:
        self._patches.undo()

    def finish(self) -> RecordedRank | None:
        """For a program that has ended by itself. None if it trained nothing."""
        self.stop()
        with unobserved():
            self._steps.finish(self._optimizers.rules_out_hand_updates)
            return self._process() if self._steps.rounds else None

    def _steps_wanted(self) -> int:
        """More, while an optimizer has yet to step: a generator's may wait for five of the critic's."""
        waiting = self._optimizers.waiting() - {id(each.tensor) for step in self._steps.rounds for each in step.drafts}
        return self._most if waiting else self._wanted

    def _complete(self) -> NoReturn:
        self._steps.measure_updates()
        if not self._steps.rounds:
            self._steps.finish(self._optimizers.rules_out_hand_updates)
        self._enough(self._process())

    def _is_weight(self, tensor: Tensor) -> bool:
        return isinstance(tensor, nn.Parameter) or self._optimizers.holds(tensor)

    def _note_sent(self, formats: Iterable[str]) -> None:
        """Gradients are sent between the start of a backward pass and the update."""
        if self._steps.coming.passes:
            self._steps.coming.formats.update(formats)

    def _follow_all(self) -> None:
        self._began()
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self._ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        made = list(self._modules.parameters())
        self._made |= {id(parameter): stack for parameter, stack in made}
        self._steps.follow([*(parameter for parameter, _ in made), *self._optimizers.parameters()])

    def _begin_pass(self, call: hooks.EngineCall) -> list[Followed] | None:
        if modes.is_being_traced() or self._tracing.is_updating:
            return None
        steps = self._steps
        if modes.transforms_active():
            # Its tensors are wrappers, and nothing can be read until the transform is over.
            steps.count_pass()
            return None
        with unobserved():
            graph = Graph(filter(None, map(hooks.node_behind, call[0])))
            leaves, formats = graph.leaves.values(), formats_in_graph(graph) | self._compiled_formats
            if self._open_passes:
                reached = steps.follow(filter(self._is_weight, leaves), used=True)
            else:
                self._follow_all()
                reached = steps.follow(leaves, used=True)
                context = self._values.context(sys._getframe(1))
                steps.begin_pass(context.stack, reached, self._optimizers.rules_out_hand_updates)
                roots = [root for root in call[0] if isinstance(root, Tensor)]
                for value in self._values.collect(roots, context, hooks.fills_grad(call)):
                    steps.follow(value.weights, used=True)
                    # A dtype with no gradient is on record with its value, to count only if the runs differ there.
                    if value.graph != "no" or value.format != format_name(value.dtype):
                        formats.add(value.format)
            steps.coming.formats |= formats
        self._open_passes += 1
        wanted = {id(each) for each in hooks.wanted_inputs(call)}
        return [weight for weight in reached if not wanted or id(weight.tensor) in wanted]

    def _end_pass(self, fed: list[Followed], call: hooks.EngineCall, result: Any) -> None:
        self._open_passes -= 1
        with unobserved():
            if hooks.fills_grad(call):
                self._steps.end_pass(fed, [])
            else:
                weights = [self._steps.weights.get(id(each)) for each in hooks.wanted_inputs(call)]
                pairs = zip(weights, result, strict=False)
                self._steps.end_pass(
                    [], [(weight, each.detach()) for weight, each in pairs if weight and each is not None]
                )

    def _before_update(self, optimizer: Optimizer, has_closure: bool) -> None:
        if hooks.is_inner_step():
            return
        stack, tracing = self._places.here(), self._tracing

        def take_gradients() -> None:
            tracing.before_write, tracing.is_updating = None, True
            with unobserved():
                self._follow_all()
                if hooks.skips_overflows(optimizer) and float(vars(optimizer)["found_inf"]):
                    self._steps.coming.overflowed = stack
                held = {id(each): (each, updater) for each, updater in self._optimizers.stepping(optimizer, stack)}
                self._steps.follow((each for each, _ in held.values() if each.grad is not None), used=True)
                weights = self._steps.follow(each for each, _ in held.values())
                scale = vars(optimizer).get("grad_scale")
                updaters = [held[id(weight.tensor)][1] for weight in weights]
                self._steps.updating(weights, updaters, 1.0 if scale is None else float(scale))

        if has_closure:
            tracing.before_write = take_gradients
        else:
            take_gradients()

    def _after_update(self) -> None:
        if hooks.is_inner_step():
            return
        if self._tracing.before_write and self._steps.coming.passes:
            self._tracing.before_write()
        self._tracing.before_write, self._tracing.is_updating = None, False
        if self._steps.rounds:
            with unobserved():
                self._steps.note_unapplied(self._optimizers.rules_out_hand_updates)

    def _process(self) -> RecordedRank:
        rounds, places = self._steps.rounds, self._places
        updated = {weight for step in rounds for weight, draft in step.drafts.items() if draft.change.update}
        followed = list(self._steps.weights.values())
        # Any other tensor that requires a gradient is an input, unless there are no others.
        followed = [each for each in followed if each in updated or self._is_weight(each.tensor)] or followed
        positions = {id(weight.tensor): position for position, weight in enumerate(followed)}
        modules = {id(module) for step in rounds for value in step.values for module in value.context.modules}
        names = names_of({*positions, *modules, *self._steps.unread}, places.locator)

        def name(tensor: Tensor) -> str:
            return names.get(id(tensor)) or f"tensor{list(tensor.shape)}"

        waiting = self._optimizers.waiting()
        weights = [
            RecordedWeight(
                name(weight.tensor),
                [*weight.tensor.shape, *([2] if weight.tensor.is_complex() else [])],
                format_name(weight.tensor.dtype),
                weight.step,
                weight.start,
                weight.used,
                places.optional(self._made.get(id(weight.tensor))),
                places.optional(self._tracing.frozen.get(id(weight.tensor))),
                places.optional(self._tracing.hooked.get(id(weight.tensor))),
                id(weight.tensor) in waiting,
            )
            for weight in followed
        ]
        steps = [self._step(step, names, positions) for step in rounds]
        unread = [name(tensor) for key, tensor in self._steps.unread.items() if key not in positions]
        return RecordedRank(*self._ranks, str(torch.__version__), *places.tables(), weights, steps, unread)

    def _step(self, step: Round, names: dict[int, str], positions: dict[int, int]) -> Step:
        places, modules = self._places, self._modules
        changes = [
            replace(
                draft.change,
                weight=positions[id(weight.tensor)],
                handled=list(map(places.number, draft.handled)),
                written=list(map(places.number, draft.written)),
                handled_early=places.optional(draft.handled_early),
                discarded=places.optional(draft.discarded),
            )
            for weight, draft in step.drafts.items()
            if id(weight.tensor) in positions
        ]
        gradient_precision = coarsest(step.formats)
        formats = [value.format for value in step.values if value.origin != "escaped"]
        earlier = sum(len(each.passes) for each in self._steps.rounds[: self._steps.rounds.index(step)])
        return Step(
            saved_values(step.values, places, names, positions, modules.made.get, modules.evaluated.get, earlier),
            changes,
            step.updaters,
            list(map(places.number, step.passes)),
            coarsest([gradient_precision, *formats]),
            step.loss_scale,
            places.optional(step.overflowed),
            gradient_precision,
        )
