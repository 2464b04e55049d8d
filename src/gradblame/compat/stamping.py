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

from gradblame.compat.dynamo import hidden, hidden_alone, unseen
from gradblame.compat.nodes import ANOMALY_KEY, BRAKE_SPACING, LEAF_SEQUENCE, STAMP_KEY, Node, Stamp, add_brake
from gradblame.compat.patches import Patches, drop_own_frame
from gradblame.compat.tracebacks import without_own_lines

HAS_CREATION_HOOK = hasattr(torch.autograd.graph, "node_creation_hook")
MakeStamp = Callable[[FrameType], Stamp | None]


class Stamping:
    """Calls `make_stamp`, which may be replaced at any time, with the frame that is making a node."""

    def __init__(self, make_stamp: MakeStamp) -> None:
        self.make_stamp = make_stamp
        self._patches = Patches()

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        self._patches.undo()

    def enter_pass(self, nodes: Callable[[], Iterable[Node]]) -> None:
        """Called around each backward pass."""

    def leave_pass(self) -> None:
        pass


class HookStamping(Stamping):
    def start(self) -> None:
        active = True

        def stamp(node: Node) -> None:
            number = node._sequence_nr()
            if not number % BRAKE_SPACING:
                add_brake(node)
            # Threads keep their hook after the watch.
            if active and number != LEAF_SEQUENCE:
                try:
                    frame = sys._getframe(1)
                except ValueError:  # one of the engine's own threads
                    return
                node.metadata[STAMP_KEY] = self.make_stamp(frame)

        hook = torch.autograd.graph.node_creation_hook(unseen(stamp))  # type: ignore[attr-defined]

        def enter_thread(*_: object) -> None:
            sys.setprofile(None)
            hook.__enter__()

        def stop(owner: int = threading.get_ident()) -> None:
            nonlocal active
            active = False
            if threading.getprofile() is enter_thread:
                threading.setprofile(None)
            if threading.get_ident() == owner:
                hook.__exit__()

        hook.__enter__()
        self._patches.on_undo(stop)
        # The hook is thread-local, and a profile function is the one way into a thread as it starts.
        if threading.getprofile() is None:
            threading.setprofile(enter_thread)
        original = torch.fx.traceback.format_stack
        self._patches.set(torch.fx.traceback, "format_stack", hidden(lambda: without_own_lines(original())))


class AnomalyStamping(Stamping):
    """Runs anomaly mode with a cheap `format_stack`, while showing the user only their own setting."""

    def start(self) -> None:
        self._switch = switch = torch.set_anomaly_enabled
        is_on, checks_nan = torch.is_anomaly_enabled, torch.is_anomaly_check_nan_enabled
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
            if not self._users[0]:
                return _UNSTAMPED if stamp is None else stamp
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
        self._stamp_recomputations()
        self._apply()

    def _stamp_recomputations(self) -> None:
        """A checkpoint runs the user's forward again inside a pass, where anomaly mode is otherwise off."""
        recomputing: Any = checkpoint._recomputation_hook
        enter, leave = recomputing.__enter__, recomputing.__exit__
        backward: Any = checkpoint.CheckpointFunction.backward

        @hidden
        def resume() -> None:
            if self._active and not self._users[0]:
                self._switch(True, False)

        @hidden
        def __enter__(hook: Any) -> None:
            enter(hook)
            resume()

        @hidden
        def __exit__(hook: Any, *error: object) -> None:
            self._apply()
            leave(hook, *error)

        @hidden_alone
        def reentrant(*args: Any) -> Any:
            resume()
            try:
                return backward(*args)
            except BaseException as error:
                drop_own_frame(error)
                raise
            finally:
                self._apply()

        self._patches.set(recomputing, "__enter__", __enter__)
        self._patches.set(recomputing, "__exit__", __exit__)
        self._patches.set(checkpoint.CheckpointFunction, "backward", staticmethod(reentrant))

    def stop(self) -> None:
        self._active = False
        self._switch(*self._users)
        super().stop()

    @hidden
    def _apply(self) -> None:
        # In a pass, anomaly mode would change the text of errors and add a warning.
        if self._users[0] or self._passes or not self._active:
            self._switch(*self._users)
        else:
            self._switch(True, False)

    def enter_pass(self, nodes: Callable[[], Iterable[Node]]) -> None:
        self._passes += 1
        self._apply()
        if self._users[0]:
            # Or PyTorch would print them as the forward traces that it does not have.
            for node in nodes():
                if not node.metadata.get(ANOMALY_KEY, True):
                    node.metadata[STAMP_KEY] = node.metadata.pop(ANOMALY_KEY)

    def leave_pass(self) -> None:
        self._passes = max(self._passes - 1, 0)
        if self._active:
            self._apply()


_UNSTAMPED: list[str] = []


def stamping(make_stamp: MakeStamp) -> Stamping:
    return HookStamping(make_stamp) if HAS_CREATION_HOOK else AnomalyStamping(make_stamp)
