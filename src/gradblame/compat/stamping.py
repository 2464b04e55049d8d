"""Leaving a stamp on every new node: by the public hook from torch 2.14, by anomaly mode before."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import torch
import torch.fx.traceback
from torch.utils import checkpoint

from gradblame.compat.checkpoints import SavedWatcher, around_recomputations
from gradblame.compat.dynamo import hidden, unseen
from gradblame.compat.nodes import (
    ANOMALY_KEY,
    BRAKE_SPACING,
    LEAF_SEQUENCE,
    STAMP_KEY,
    Node,
    Stamp,
    add_brake,
    next_sequence,
)
from gradblame.compat.patches import Patches
from gradblame.compat.tracebacks import without_own_lines
from gradblame.compat.wrapping import Leave, wrap

HAS_CREATION_HOOK = hasattr(torch.autograd.graph, "node_creation_hook")
MakeStamp = Callable[[FrameType], Stamp | None]


class Stamping:
    """Calls `make_stamp`, which may be replaced at any time, with the frame that is making a node."""

    def __init__(self, make_stamp: MakeStamp) -> None:
        self.make_stamp = make_stamp
        # Told of each stamp, with its node's sequence number.
        self.on_stamp: Callable[[int, Stamp | None], None] | None = None
        self._patches = Patches()
        self._active = self._is_off = False
        self._passes = 0

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        self._patches.undo()

    def switch_off(self) -> None:
        """Nodes then cost what they do in plain PyTorch."""
        self._is_off = True
        self._apply()

    def switch_on(self) -> None:
        if self._is_off:
            self._is_off = False
            self._apply()

    def _apply(self) -> None:
        raise NotImplementedError

    def enter_pass(self, nodes: Callable[[], Iterable[Node]]) -> None:
        """Called around each backward pass."""
        raise NotImplementedError

    def leave_pass(self) -> None:
        self._passes = max(self._passes - 1, 0)
        if self._active:
            self._apply()


class HookStamping(Stamping):
    def __init__(self, make_stamp: MakeStamp) -> None:
        super().__init__(make_stamp)
        self._is_owner = _is_this_thread()
        self._hook = unseen(self._stamp)
        # A thread can only change its own stack of hooks, so only the hook of the thread that started is removed.
        self._on_stack = Patches()
        self._is_on_stack = False

    def start(self) -> None:
        def enter_thread(*_: object) -> None:
            sys.setprofile(None)
            torch.autograd.graph.node_creation_hook(self._hook).__enter__()  # type: ignore[attr-defined]

        def leave_threads() -> None:
            if threading.getprofile() is enter_thread:
                threading.setprofile(None)

        self._active, self._passes = True, 0
        self._apply()
        # A profile function is the only way to run code in each new thread.
        if threading.getprofile() is None:
            threading.setprofile(enter_thread)
            self._patches.on_undo(leave_threads)
        original = torch.fx.traceback.format_stack
        self._patches.set(torch.fx.traceback, "format_stack", hidden(lambda: without_own_lines(original())))

    def stop(self) -> None:
        self._active = False
        if self._is_owner():
            self._is_on_stack = False
            self._on_stack.undo()
        super().stop()

    @hidden
    def _apply(self) -> None:
        # The engine restores a thread's hooks after each node, so a change in a pass would be lost.
        if self._is_on_stack == self._is_off and self._active and not self._passes and self._is_owner():
            self._is_on_stack = not self._is_off
            if self._is_off:
                self._on_stack.undo()
            else:
                _keep_on_top(self._on_stack, self._hook, self._is_owner)

    def enter_pass(self, nodes: Callable[[], Iterable[Node]]) -> None:
        self._apply()
        self._passes += 1

    def _stamp(self, node: Node) -> None:
        number = node._sequence_nr()
        if not number % BRAKE_SPACING:
            add_brake(node)
        # Threads keep their hook after the watch.
        if self._active and number != LEAF_SEQUENCE:
            try:
                frame = sys._getframe(1)
            except ValueError:  # one of the engine's own threads
                return
            node.metadata[STAMP_KEY] = stamp = self.make_stamp(frame)
            if (on_stamp := self.on_stamp) is not None:
                on_stamp(number, stamp)


def _is_this_thread() -> Callable[[], bool]:
    """Not by its id: a later thread may get the same one, and popping from its empty stack of hooks raises."""
    local = threading.local()
    local.is_marked = True
    return lambda: hasattr(local, "is_marked")


def _keep_on_top(patches: Patches, hook: Callable[[Node], None], is_owner: Callable[[], bool]) -> None:
    """PyTorch can only pop the top hook, whoever's it is. So the program's are pushed and popped beneath this one."""
    stack: Any = torch._C._autograd
    push, pop = stack._push_node_creation_hook, stack._pop_node_creation_hook
    is_pushed = True

    def beneath(change: Callable[..., None]) -> Callable[..., None]:
        @hidden
        def changing(*args: Any) -> None:
            if not (is_pushed and is_owner()):
                return change(*args)
            pop()
            try:
                change(*args)
            finally:
                push(hook)

        return changing

    def take_off() -> None:
        nonlocal is_pushed
        is_pushed = False
        pop()

    push(hook)
    patches.on_undo(take_off)
    patches.set(stack, "_push_node_creation_hook", beneath(push))
    patches.set(stack, "_pop_node_creation_hook", beneath(pop))


class AnomalyStamping(Stamping):
    """Runs anomaly mode with a cheap `format_stack`, while showing the user only their own setting."""

    def start(self) -> None:
        self._switch = switch = torch.set_anomaly_enabled
        is_on, checks_nan = torch.is_anomaly_enabled, torch.is_anomaly_check_nan_enabled
        # The user's own settings.
        self._users = is_on(), checks_nan()
        self._passes = 0
        self._active = True
        original = torch.fx.traceback.format_stack

        def format_stack() -> list[str] | None:
            if not self._active:
                return original()
            try:
                frame = sys._getframe(1)
            except ValueError:  # one of the engine's own threads
                return original()
            stamp = self.make_stamp(frame)
            if (on_stamp := self.on_stamp) is not None:
                # A leaf's node has no number, and repeats that of the node before it.
                on_stamp(next_sequence() - 1, stamp)
            if not self._users[0]:
                return [] if stamp is None else stamp
            full = Stamp(without_own_lines(original()))
            if stamp is None:
                return list(full)
            full.stack, full.foreign = stamp.stack, stamp.foreign
            return full

        @hidden
        def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
            switch(enabled, check_nan)
            if self._active:
                self._users = enabled, check_nan
                self._apply()

        def showing(index: int, real: Callable[[], bool]) -> Any:
            return hidden(lambda: self._users[index] if self._active else real())

        self._patches.set(torch.fx.traceback, "format_stack", unseen(format_stack))
        self._patches.set(torch, "set_anomaly_enabled", set_anomaly_enabled)
        self._patches.set(torch, "is_anomaly_enabled", showing(0, is_on))
        self._patches.set(torch, "is_anomaly_check_nan_enabled", showing(1, checks_nan))
        around_recomputations(self._patches, lambda _: SavedWatcher(None, self._recomputing()))
        wrap(self._patches, checkpoint.CheckpointFunction, "backward", around=lambda _: self._recomputing())
        self._apply()

    def _recomputing(self) -> Leave:
        """A checkpoint runs the user's forward again inside a pass, where anomaly mode is otherwise off."""
        if self._active and not self._users[0] and not self._is_off:
            self._switch(True, False)
        return self._apply

    def stop(self) -> None:
        self._active = False
        self._switch(*self._users)
        super().stop()

    @hidden
    def _apply(self) -> None:
        # In a pass, anomaly mode would change the text of errors and add a warning.
        if self._users[0] or self._passes or self._is_off or not self._active:
            self._switch(*self._users)
        else:
            self._switch(True, False)

    def enter_pass(self, nodes: Callable[[], Iterable[Node]]) -> None:
        self._passes += 1
        self._apply()
        if self._users[0]:
            # PyTorch would print an empty stamp as the node's forward trace.
            for node in nodes():
                if not node.metadata.get(ANOMALY_KEY, True):
                    node.metadata[STAMP_KEY] = node.metadata.pop(ANOMALY_KEY)


def stamping(make_stamp: MakeStamp) -> Stamping:
    return HookStamping(make_stamp) if HAS_CREATION_HOOK else AnomalyStamping(make_stamp)
