"""The one function mode. It shows each call of PyTorch to the trackers, and leaves where it would change a result."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

from gradblame.compat import modes
from gradblame.compat.constructors import asks_for_size, watch_constructors
from gradblame.compat.dynamo import around_compiled_calls
from gradblame.compat.hooks import around_zero_grad, before_module_calls, handles_grads_routinely
from gradblame.compat.nodes import next_sequence
from gradblame.compat.operations import Operation, OpKind, describe
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import PLAIN_TYPES, ByMemory, is_out_of_memory, quietly
from gradblame.compat.tracebacks import DISPATCH_CODE
from gradblame.ledger.journal import Journal
from gradblame.recorder import events
from gradblame.recorder.calls import PRODUCING, Call, CallObserver, tensors_in
from gradblame.recorder.guard import Guard
from gradblame.recorder.stamps import Stamps
from gradblame.source.sites import STAND_IN, Locator, Site

_NO_KEYWORDS: dict[str, Any] = {}
# A stretch this long with no backward pass is inference or data preparation, not worth the cost.
_MOST_CALLS_WITHOUT_PASS = 200_000
# A process that has never trained is taken to do inference after this many calls with no new line and no node.
# Tracing rests until a model, an optimizer or a node is made, but only a few times.
_INFERENCE_CALLS, _MOST_RESTS = 1_000, 8
_MOST_SITES = 50_000
# Looking a member up in its enum is slow, and these are needed for every call.
_NOTHING, _SET_REQUIRES_GRAD, _BACKWARD = OpKind.NOTHING, OpKind.SET_REQUIRES_GRAD, OpKind.BACKWARD

_Audience = dict[OpKind, list[CallObserver]]


class OpTracer(TorchFunctionMode):
    def __init__(
        self,
        journal: Journal,
        locator: Locator,
        guard: Guard,
        stamps: Stamps,
        announce: Callable[[object], None],
        on_new_call: Callable[[], None],
    ) -> None:
        super().__init__()
        self._stamps = stamps
        self._announce = announce
        self._journal = journal
        self._locator = locator
        self._guard = guard
        self._observers: list[CallObserver] = []
        # Memory from `torch.empty` and the like that has yet to be written. Its reads must be seen beforehand.
        self.unset: ByMemory[Any] = ByMemory()
        # The last update count at which calls went unseen. Up to there, a rule can't conclude that a call was not made.
        self.blind_at = -1
        # When open, it shows each call to the trackers. When on but not open, it only notices calls from new lines.
        self.is_open = self.is_on = False
        self._on_new_call = on_new_call
        self._sites: set[Site | None] = set()
        self._calls_left = 0
        self.is_resting = False
        self._rests = 0
        # The number of lines and the sequence number at the last check for inference.
        self._progress = (0, 0)
        self._broken = False
        # The trackers that are shown calls while it is not open.
        self._shown_alone: _Audience | None = None
        self._aside = 0
        self._compiled_calls = 0
        self.has_seen_compiled_call = False
        self._inside = False
        self._thread = threading.get_ident()
        self._operations: dict[Any, Operation] = {}
        self._stand_ins = modes.StandIns(self._first_seen)
        self._while_open, self._until_settled = Patches(), Patches()
        self._fast_paths = modes.FastPathHider(self.step_aside)

    def show_calls_to(self, observers: list[CallObserver]) -> None:
        self._observers = [each for each in observers if each.kinds]
        self._shown = {kind: [each for each in observers if kind in each.kinds] for kind in OpKind}
        self._shown_anyway = {kind: [each for each in self._shown[kind] if each.needs_every_call] for kind in OpKind}
        self._shows_every_call = any(self._shown_anyway.values())

    @property
    def is_present(self) -> bool:
        return self.is_on and not self._aside and threading.get_ident() == self._thread

    def install(self, patches: Patches) -> None:
        around_compiled_calls(patches, self._go_blind, self._guard.call)
        modes.around_mode_counts(patches, self.step_aside)
        patches.on_undo(self.close)

    def open(self) -> None:
        self._calls_left = sys.maxsize if self._shows_every_call else _MOST_CALLS_WITHOUT_PASS
        is_opening = not self.is_open and not self._broken and threading.get_ident() == self._thread
        if is_opening:
            self.is_open, self.is_resting = True, False
            self.blind_at = self._journal.update_count if self._journal.pass_count or self._rests else -1
            if not self.is_on:
                self.is_on = True
                self._patch()
        self._settle()
        if is_opening:
            self._announce(events.TracingStarted())

    def open_for(self, observers: list[CallObserver]) -> None:
        """Show the calls to these trackers alone, until it is next closed."""
        if not self._broken:
            self._shown_alone = {kind: [each for each in observers if kind in each.kinds] for kind in OpKind}
            self._calls_left = _MOST_CALLS_WITHOUT_PASS
            if not self.is_on:
                self.is_on = True
                self._patch()
            self._settle()

    def _patch(self) -> None:
        if self.is_on and not self._compiled_calls:
            if not self._shows_every_call:
                modes.around_fast_paths(self._while_open, self.step_aside)
                around_zero_grad(self._while_open, self._skip_if_skimming)
            self._while_open.on_undo(self._fast_paths.stop)
            watch_constructors(
                self._while_open, self._constructed, lambda _: self.is_present, self._stand_ins.posing_as
            )

    def close(self, stay_on: bool = False) -> None:
        was_open, was_on = self.is_open, self.is_on
        self.is_open, self.is_on, self._shown_alone = False, was_on and stay_on, None
        self._settle()
        if was_on and not stay_on:
            self._while_open.undo()
            self._stand_ins.clear()
        if was_open:
            self.blind_at = self._journal.update_count
            self._guard.call(self._announce, events.TracingStopped())

    def _first_seen(self, frame: FrameType) -> None:
        self._guard.call(self._note_frame, frame)

    def _note_frame(self, frame: FrameType) -> None:
        # An optimizer's second step runs other lines than its first, which is no news.
        if not handles_grads_routinely(frame.f_code):
            self._note_site(self._locator.site(frame.f_code, frame.f_lasti))

    def _note_site(self, site: Site | None) -> None:
        if site not in self._sites and len(self._sites) < _MOST_SITES:
            self._sites.add(site)
            self._guard.call(self._on_new_call)

    def step_aside(self) -> Callable[[], None]:
        """Leave the stack until the returned function is called."""
        if threading.get_ident() != self._thread:
            return lambda: None
        self._aside += 1
        self._settle()
        return self._come_back

    def _skip_if_skimming(self) -> Callable[[], None] | None:
        """`zero_grad` makes up to three calls for each weight, and none of its lines is news."""
        return None if self.is_open or self._shown_alone else self.step_aside()

    def _come_back(self) -> None:
        self._aside -= 1
        self._settle()

    def _go_blind(self) -> Callable[[], None]:
        self.blind_at, self.has_seen_compiled_call = self._journal.update_count, True
        if threading.get_ident() != self._thread:
            return lambda: None
        if self._shown_alone:
            self.missed()
        if self.is_open and self.is_present and not self._inside:
            with quietly():
                self._guard.call(self._announce, events.CompiledCall(sys._getframe(1)))
        # Dynamo would trace the patches, and compile again when they go.
        self._compiled_calls += 1
        self._while_open.undo()
        self.step_aside()
        return self._see_again

    def _see_again(self) -> None:
        self.blind_at = self._journal.update_count
        self._compiled_calls -= 1
        self._guard.call(self._patch)
        self._come_back()

    def _settle(self) -> None:
        # Inside the handler, PyTorch has taken the mode off, and puts it back itself.
        if not self._inside and threading.get_ident() == self._thread:
            modes.place_mode(self, self.is_on and not self._aside)
            self._until_settled.undo()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        operation = self._operations.get(func) or self._learn(func)
        kind = operation.kind
        if (operation.name == "dim" and self.is_present) or self._fast_paths.is_hiding:
            self._guard.call(self._fast_paths.called_from, sys._getframe(1))
        if kind is _NOTHING:
            return func(*args, **kwargs)
        # Clipping and `Module.zero_grad` read the gradient of every weight.
        if not self.is_open and operation.name == "grad" and args and type(args[0]) is Parameter:
            return func(*args, **kwargs)
        frame: Any = sys._getframe(1)
        from_python = frame.f_code is DISPATCH_CODE
        if from_python:
            frame = frame.f_back.f_back or frame
            if "_stacklevel" in kwargs:
                kwargs = modes.aimed_past_mode(kwargs)
        if threading.get_ident() != self._thread:
            return func(*args, **kwargs)
        was_inside, self._inside = self._inside, True
        try:
            call, shown = None, self._shown
            try:
                relay = self._stand_ins.posing_as(frame)
                if kind is _SET_REQUIRES_GRAD:
                    # One line of PyTorch's both freezes and unfreezes a module.
                    self._note_site(self._locator.stack(frame, whole=False).site)
                if self.is_open:
                    if kind is _BACKWARD:
                        shown = self._shown_anyway
                    elif not modes.is_plain_eager() or (types and not PLAIN_TYPES.issuperset(types)):
                        shown = self._shown_anyway
                        self.missed()
                    if shown[kind]:
                        call = Call(func, operation, args, kwargs, frame)
                        self._before(call, shown)
                elif self._shown_alone and modes.is_plain_eager() and PLAIN_TYPES.issuperset(types):
                    call, shown = Call(func, operation, args, kwargs, frame), self._shown_alone
                    self._before(call, shown)
                elif kind in PRODUCING:
                    self._count_call()
            except Exception as error:
                relay, call = modes.relay, None
                self._fail(error)
            try:
                result = relay(func, args, kwargs)
            except BaseException as error:
                self._raised(error, call if shown is self._shown else None)
                raise
            if call is not None:
                try:
                    self._after(call, result, shown)
                except Exception as error:
                    self._fail(error)
            return result
        finally:
            self._inside = was_inside
            if from_python and not was_inside and (not self.is_on or self._aside):
                modes.keep_mode_off(self)

    def _learn(self, function: Any) -> Operation:
        operation = self._guard.call(describe, function) or Operation("", OpKind.NOTHING)
        if len(self._operations) < 20_000:
            self._operations[function] = operation
        return operation

    def _fail(self, error: Exception) -> None:
        """A tracker raised. A record with gaps would mislead, so tracing ends for good."""
        self._guard.pass_on(error)
        self._broken = True
        self.close()
        self._guard.caught(error)

    def missed(self) -> None:
        self.blind_at = self._journal.update_count
        for tracker in self._observers:
            tracker.missed()

    def _raised(self, error: BaseException, call: Call | None) -> None:
        traceback = error.__traceback__ and error.__traceback__.tb_next
        if traceback is not None and traceback.tb_frame.f_code.co_name in (STAND_IN, "<lambda>"):
            traceback = traceback.tb_next
        BaseException.with_traceback(error, traceback)
        # After a failed allocation nothing is wrong with the arguments, and they may be huge.
        if call is not None and not is_out_of_memory(error):
            for tracker in self._observers:
                self._guard.call(tracker.raised, call)

    def _before(self, call: Call, shown: _Audience) -> None:
        if call.operation.name in ("new", "new_tensor"):
            del call.inputs[:1]
            if call.operation.name == "new" and asks_for_size(call.args[1:]):
                call.operation = Operation("new", OpKind.ALLOCATE)
        kind = call.operation.kind
        if not call.targets and kind in PRODUCING and not self.unset.entries:
            shown = self._shown_anyway
        for tracker in shown[kind]:
            tracker.before(call)

    def _count_call(self) -> bool:
        self._calls_left -= 1
        if self._calls_left < 0:
            self._close_in_handler()
        elif not self._calls_left % _INFERENCE_CALLS and self._only_infers():
            self.is_resting, self._rests = True, self._rests + 1
            self._close_in_handler()
        return self.is_on

    def _close_in_handler(self) -> None:
        """PyTorch puts the mode back when its handler returns, so it is taken off at the next call of a module."""
        if self.is_on:
            self.close()
            before_module_calls(self._until_settled, self._settle)

    def _only_infers(self) -> bool:
        before, self._progress = self._progress, (len(self._sites), next_sequence())
        may_rest = self.is_open and not self._shows_every_call and self._rests < _MOST_RESTS
        has_trained = self._journal.optimizers or self._journal.pass_count
        return may_rest and not has_trained and before == self._progress and not is_grad_enabled()

    def _after(self, call: Call, result: Any, shown: _Audience) -> None:
        operation, call.result = call.operation, result
        if operation.kind in PRODUCING:
            if not self._count_call():
                return
            if self._stamps.piling_up:
                self._stamps.piling_up = False
                self._announce(events.GraphsPilingUp())
            call.outputs = (
                call.targets if operation.in_place else [result] if type(result) is Tensor else tensors_in([result])
            )
        for tracker in shown[operation.kind]:
            tracker.after(call)

    def _constructed(self, name: str, args: tuple[Any, ...], tensor: Tensor, frame: FrameType) -> None:
        if not self.is_present or self._inside:
            return
        try:
            self._stand_ins.posing_as(frame)
            if self.is_open and type(tensor) in PLAIN_TYPES and modes.is_plain_eager():
                allocates = name not in ("Parameter", "Variable") and asks_for_size(args)
                call = Call(None, Operation(name, OpKind.ALLOCATE if allocates else OpKind.WRAP), args, {}, frame)
                with quietly():
                    # A wrapper around unset memory reads none of it.
                    if not (call.inputs and self.unset.get(tensor)):
                        self._after(call, tensor, self._shown)
        except Exception as error:
            self._fail(error)
