"""The close watch: a function mode that shows each call to the trackers, and steps aside where it must."""

from __future__ import annotations

import ast
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradblame.compat import modes
from gradblame.compat.constructors import watch_constructors
from gradblame.compat.dynamo import around_compiled_calls
from gradblame.compat.hooks import handles_grads_routinely
from gradblame.compat.patches import Patches
from gradblame.compat.tensors import PLAIN_TYPES, quietly
from gradblame.compat.tracebacks import DISPATCH_CODE
from gradblame.record.guard import Guard
from gradblame.record.journal import Journal
from gradblame.record.operations import Call, Does, Operation, describe, tensors_in
from gradblame.record.origins import Origins
from gradblame.record.stamps import Stamps
from gradblame.record.unset import UnsetMemory, asks_for_size
from gradblame.record.values import Birth, Values
from gradblame.record.writes import Writes
from gradblame.source.sites import STAND_IN, Locator, Trace
from gradblame.source.syntax import piece_at

_NO_KEYWORDS: dict[str, Any] = {}
_VALUE_CHECKED = (Does.COMPUTE, Does.MOVE, Does.WRAP)
# A stretch this long with no backward pass is inference or data preparation, not worth the cost.
_MOST_CALLS_WITHOUT_PASS = 200_000


class GradUse:
    """What the program does with `.grad`, by the id of the tensor."""

    def __init__(self) -> None:
        # The number of passes at the time of the last read.
        self.read: dict[int, int] = {}
        self.cleared: dict[int, Trace] = {}
        # The number of passes when a gradient hook was last registered.
        self.hooked = -1


class Probe(TorchFunctionMode):
    def __init__(
        self, journal: Journal, locator: Locator, guard: Guard, stamps: Stamps, piling_up: Callable[[], None]
    ) -> None:
        super().__init__()
        self._stamps = stamps
        self._piling_up = piling_up
        self._journal = journal
        self._locator = locator
        self._guard = guard
        self.origins = Origins(journal, locator)
        self.unset = UnsetMemory(journal, locator)
        self.values = Values(journal, locator, guard)
        self.writes = Writes(journal, locator, guard)
        self.grads = GradUse()
        # The birth of a NaN among the arguments of the last call that raised.
        self.rejected: Birth | None = None
        # The last tick at which calls went unseen. Nothing may be concluded there from what did not happen.
        self.blind_at = -1
        self.is_open = False
        self.calls_left = _MOST_CALLS_WITHOUT_PASS
        self._broken = False
        self._aside = 0
        self._compiled_calls = 0
        self._inside = False
        self._thread = threading.get_ident()
        self._operations: dict[Any, Operation] = {}
        self._stand_ins = modes.StandIns()
        self._while_open = Patches()
        self._while_hiding = Patches()
        self._is_hiding = False

    @property
    def is_present(self) -> bool:
        return self.is_open and not self._aside and threading.get_ident() == self._thread

    def install(self, patches: Patches) -> None:
        around_compiled_calls(patches, self._go_blind, self._guard.call)
        patches.on_undo(self.close)

    def open(self) -> None:
        self.calls_left = _MOST_CALLS_WITHOUT_PASS
        if not self.is_open and not self._broken and threading.get_ident() == self._thread:
            self.is_open = True
            self.origins.after_pass(self._journal.passes[-1].sequence if self._journal.passes else 0)
            self.blind_at = self._journal.tick if self._journal.pass_count else -1
            self._patch()
        self._settle()

    def _patch(self) -> None:
        if self.is_open and not self._compiled_calls:
            modes.around_fast_paths(self._while_open, self.step_aside)
            self._while_open.on_undo(self._while_hiding.undo)
            watch_constructors(self._while_open, self._constructed, self._is_direct_call, self._stand_ins.posing_as)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.blind_at = self._journal.tick
            self._settle()
            self._while_open.undo()
            self._stand_ins.clear()
            self.origins.forget()
            self.writes.forget()
            self.unset.blocks.entries.clear()
            self.grads = GradUse()
        self._settle()

    def step_aside(self) -> Callable[[], None]:
        """Leave the stack until the returned function is called."""
        if threading.get_ident() != self._thread:
            return lambda: None
        self._aside += 1
        self._settle()
        return self._come_back

    def _come_back(self) -> None:
        self._aside -= 1
        self._settle()

    def _go_blind(self) -> Callable[[], None]:
        self.blind_at = self._journal.tick
        if threading.get_ident() != self._thread:
            return lambda: None
        # Dynamo would trace the patches, and compile again when they go.
        self._compiled_calls += 1
        self._while_open.undo()
        self.step_aside()
        return self._see_again

    def _see_again(self) -> None:
        self.blind_at = self._journal.tick
        self._compiled_calls -= 1
        self._guard.call(self._patch)
        self._come_back()

    def _settle(self) -> None:
        # Inside the handler, PyTorch has taken the mode off, and puts it back itself.
        if not self._inside and threading.get_ident() == self._thread:
            modes.place_mode(self, self.is_open and not self._aside)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        operation = self._operations.get(func) or self._learn(func)
        frame: Any = sys._getframe(1)
        if operation.name == "dim" or self._is_hiding:
            self._guard.call(self._hide_in_fast_path, frame)
        if operation.does is Does.NOTHING:
            return func(*args, **kwargs)
        from_python = frame.f_code is DISPATCH_CODE
        if from_python:
            frame = frame.f_back.f_back or frame
            if "_stacklevel" in kwargs:
                kwargs = modes.aimed_past_mode(kwargs)
        if threading.get_ident() != self._thread:
            return func(*args, **kwargs)
        was_inside, self._inside = self._inside, True
        try:
            call = state = None
            try:
                relay = self._stand_ins.posing_as(frame)
                if self.is_open and operation.does is not Does.BACKWARD:
                    if modes.is_plain_eager() and (not types or PLAIN_TYPES.issuperset(types)):
                        call = Call(func, operation, args, kwargs, frame)
                        state = self._before(call)
                    else:
                        self._missed()
            except Exception as error:
                relay, call = modes.relay, None
                self._fail(error)
            try:
                result = relay(func, args, kwargs)
            except BaseException as error:
                self._raised(error, call)
                raise
            if call is not None:
                try:
                    self._after(call, result, state)
                except Exception as error:
                    self._fail(error)
            return result
        finally:
            self._inside = was_inside
            if from_python and not was_inside and (not self.is_open or self._aside):
                modes.keep_mode_off(self)

    def _hide_in_fast_path(self, frame: FrameType) -> None:
        """Each of them asks for `dim` first. The hiding lasts only while that `forward` makes the calls."""
        is_fast_path = id(frame.f_code) in modes.FAST_PATH_CODES and self.is_present
        if is_fast_path or self._is_hiding:
            self._while_hiding.undo()
            self._is_hiding = is_fast_path
        if is_fast_path:
            modes.hide_from_next_check(self._while_hiding, self.step_aside)

    def _learn(self, function: Any) -> Operation:
        operation = self._guard.call(describe, function) or Operation("", Does.NOTHING)
        if len(self._operations) < 20_000:
            self._operations[function] = operation
        return operation

    def _fail(self, error: Exception) -> None:
        """A record with holes in it would mislead, so the close watch ends for good."""
        self._broken = True
        self.close()
        self._guard.caught(error)

    def _missed(self) -> None:
        self.blind_at = self._journal.tick
        self.unset.blocks.entries.clear()

    def _raised(self, error: BaseException, call: Call | None) -> None:
        traceback = error.__traceback__ and error.__traceback__.tb_next
        if traceback is not None and traceback.tb_frame.f_code.co_name in (STAND_IN, "<lambda>"):
            traceback = traceback.tb_next
        BaseException.with_traceback(error, traceback)
        if call is not None:
            self.rejected = self._guard.call(self.values.birth_among, call)

    def _before(self, call: Call) -> Any:
        does = call.operation.does
        if does is Does.SWITCH_GRAD:
            return torch.is_grad_enabled()
        if does is Does.SET_REQUIRES_GRAD:
            return bool(call.inputs) and call.inputs[0].requires_grad
        if does is Does.SET_DATA and call.inputs:
            self.writes.before_data_set(call)
        unset = self.unset.before(call) if self.unset.blocks.entries else ()
        if not call.targets:
            return unset, None, []
        return unset, self.writes.before(call), self.values.before_write(call) if self.values.enabled else []

    def _after(self, call: Call, result: Any, state: Any) -> None:
        operation = call.operation
        does = operation.does
        if does in _OTHER_DOINGS:
            return self._after_other(call, state)
        self.calls_left -= 1
        if self.calls_left < 0:
            return self.close()
        if self._stamps.piling_up:
            self._stamps.piling_up = False
            self._piling_up()
        unset, written, spoilt = state
        call.outputs = (
            call.targets if operation.in_place else [result] if type(result) is Tensor else tensors_in([result])
        )
        if does is Does.ALLOCATE or (operation.name == "new" and asks_for_size(call.args[1:])):
            return self.unset.allocated(call)
        if written:
            self.writes.after(call, *written)
        if self.unset.blocks.entries:
            self.unset.after(call)
        if does is Does.CREATE:
            return None
        if operation.name in ("new", "new_tensor"):
            del call.inputs[:1]
        # Layers wrap their weights before they fill them.
        if self.values.enabled and does in _VALUE_CHECKED and operation.name != "Parameter":
            self.values.check(call, spoilt, unset)
        self.origins.follow(call, unset)
        if operation.name == "data" and call.inputs:
            self.writes.aliased.set(result, call.inputs[0].requires_grad and call.inputs[0].is_leaf)
        elif operation.name in ("as_tensor", "asarray", "from_numpy") and not call.inputs and call.outputs:
            if hasattr(type(call.args[0]) if call.args else None, "__array_interface__"):
                self.writes.share(result, call.frame)
        elif self.writes.shared.entries and call.outputs and call.outputs[0].requires_grad:
            self.writes.consumed(call)
        return None

    def _after_other(self, call: Call, state: Any) -> None:
        does = call.operation.does
        if does is Does.SWITCH_GRAD:
            self.origins.switched(call, state)
        elif does is Does.EXPOSE:
            self.unset.give_up_on(call.inputs)
            if "storage" in call.operation.name and call.inputs and self._locator.is_user(call.frame.f_code):
                self.writes.resizable.set(call.inputs[0], True)
        elif not call.inputs:
            return
        elif does is Does.GET_GRAD or does is Does.SET_GRAD:
            self._grad_used(call)
        elif does is Does.ESCAPE:
            self.origins.escaped(call, state[0])
            if call.operation.name in ("numpy", "__array__"):
                self.writes.share(call.inputs[0], call.frame)
        elif does is Does.SET_DATA:
            self.origins.data_set(call)
            self.writes.after_data_set(call)
        elif does is Does.SET_REQUIRES_GRAD:
            self.origins.requires_grad_set(call, state)
        elif does is Does.HOOK:
            self.grads.hooked = self._journal.pass_count
            self.origins.collected(call.inputs[0])

    def _grad_used(self, call: Call) -> None:
        tensor, code = call.inputs[0], call.frame.f_code
        if code.co_name == "zero_grad" or call.operation.does is Does.SET_GRAD:
            self.grads.cleared[id(tensor)] = self._locator.trace(call.frame)
        elif not handles_grads_routinely(code) or self._is_measured(call.frame):
            self.grads.read[id(tensor)] = self._journal.pass_count
            self.origins.collected(tensor)

    def _is_measured(self, frame: FrameType) -> bool:
        """Whether the user keeps the norm that clipping returns."""
        trace = self._locator.trace(frame, whole=False) if "clip_grad" in frame.f_code.co_filename else None
        piece = piece_at(trace.site) if trace is not None and trace.library is None else None
        return piece is not None and not isinstance(piece.statement.node, ast.Expr)

    def _is_direct_call(self, frame: FrameType) -> bool:
        try:
            if not self.is_present or not self._locator.is_user(frame.f_code):
                return False
            site = self._locator.site(frame.f_code, frame.f_lasti)
            span = site.span
            return site.has_source and (site.file.line(span.end_line) or "")[span.end_column :].startswith("(")
        except Exception as error:
            self._guard.caught(error)
            return False

    def _constructed(self, name: str, args: tuple[Any, ...], tensor: Tensor, frame: FrameType) -> None:
        if not self.is_present or self._inside:
            return
        try:
            if type(tensor) in PLAIN_TYPES and modes.is_plain_eager():
                allocates = name not in ("Parameter", "Variable") and asks_for_size(args)
                call = Call(None, Operation(name, Does.ALLOCATE if allocates else Does.WRAP), args, {}, frame)
                with quietly():
                    # A wrapper around unset memory reads none of it.
                    if not (call.inputs and self.unset.blocks.get(tensor)):
                        self._after(call, tensor, ((), None, []))
        except Exception as error:
            self._fail(error)


_OTHER_DOINGS = frozenset(Does) - {Does.COMPUTE, Does.VIEW, Does.MOVE, Does.CREATE, Does.ALLOCATE, Does.WRAP}
