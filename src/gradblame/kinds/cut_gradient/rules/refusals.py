"""Calls that PyTorch refuses because of a tensor's place in the graph."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType
from typing import Any

from torch import Tensor

from gradblame.compat.cuts import CutKind
from gradblame.compat.errors import Failure
from gradblame.compat.nodes import Node, made_at, node_of, operation
from gradblame.kinds.cut_gradient.rules.blame import likeliest
from gradblame.kinds.cut_gradient.words.causes import Refused
from gradblame.names.holders import variables_of
from gradblame.recorder.events import Failed
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.source.sites import CallStack
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.origins.origins import Origins
from gradblame.trackers.origins.tags import cuts_among, join_of

# What the call needs, and what PyTorch's own frame calls the tensor. Without a frame, the tracer has seen it.
_NEEDS: dict[Failure, tuple[Any, str | None]] = {
    Failure.NON_LEAF_OPTIMIZED: ("optimizer", "param"),
    Failure.NON_LEAF_COPIED: ("copy", "self"),
    Failure.NON_LEAF_PICKLED: ("pickle", "tensor"),
    Failure.NOT_A_PARAMETER: ("parameter", "value"),
    Failure.NON_LEAF_FLAG: ("flag", None),
    Failure.NOT_FLOATING: ("float", None),
    Failure.NUMPY_OF_GRAPH: ("numpy", None),
}


def variable_in(frames: Iterable[FrameType] | None, name: str) -> object:
    """Of the innermost frame of PyTorch's that has it."""
    torchs = (frame for frame in frames or () if frame.f_globals.get("__name__", "").startswith("torch."))
    return next((variables[name] for variables in map(variables_of, torchs) if name in variables), None)


def _made(node: Node) -> CallStack | None:
    """From torch 2.14 such a node gets no stamp, but the tracer has noted a floor division as a cut."""
    join = join_of(node)
    flat = (cut.site.stack for cut in cuts_among(join.origins if join else ()) if cut.site.kind is CutKind.FLAT)
    return made_at(node) or next(flat, None)


class RefusedTensors(Tracker):
    needs = (Bookkeeper, Origins)

    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        watch, step = self.watch, self.journal.step
        if event.failure is Failure.NO_DERIVATIVE and event.active is not None:
            nodes = (node for node in event.active.executed if node.name().endswith("::NotImplemented"))
            made = next(map(_made, nodes), None)
            yield Refused("derivative", None, made, step=step, at=event.stack, focus=watch.focus_for(step))
        if event.failure not in _NEEDS:
            return
        need, variable = _NEEDS[event.failure]
        made, name, cuts = watch.get(Origins).refused if watch.tracing and not variable else (None, None, [])
        tensor, names = variable_in(watch.names.unwound, variable) if variable else None, []
        if isinstance(tensor, Tensor):
            holders = watch.names.holders().where(lambda other: other is tensor)
            names = [holder.name for holder in sorted(holders, key=lambda holder: not holder.modules)]
            if (node := node_of(tensor)) is not None:
                made, name = made_at(node), operation(node)
        yield Refused(
            need,
            name,
            made,
            # What keeps such a tensor from being copied is a graph that has outlived its use.
            kind="graph-leak" if need in ("copy", "pickle") else "cut-gradient",
            step=step,
            names=names[:3],
            at=event.stack,
            cut=likeliest(cuts, ()) if need == "float" else None,
            cut_step=step,
        )
