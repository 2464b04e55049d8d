"""Reading autograd nodes, and the notes that gradblame leaves on them, without disturbing either."""

from __future__ import annotations

import re
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakMethod

import torch
from torch import Tensor

from gradblame.compat.errors import outdated_tensor
from gradblame.compat.tensors import is_readable, shape_of
from gradblame.source.sites import CallStack

# PyTorch's own `Node` is an abstract stand-in that declares few of the real attributes.
Node = Any

STAMP_KEY = "gradblame.stamp"
ANOMALY_KEY = "traceback_"
BORN_KEY = "gradblame.born"
BRAKE_KEY = "gradblame.brake"
# One node in so many gets a brake. A prime, so that a loop that makes the same nodes each time doesn't keep missing it.
BRAKE_SPACING = 251
LEAF_SEQUENCE = 2**64 - 1
CAN_PEEK_AT_SAVED = hasattr(torch._C._autograd.SavedTensor, "unpack_hook")

_REMEMBERED_HOOK_BLOCKS = 256
_SAFE_NODES, _BAND = 1000, 500
_AccumulateGrad = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]

# The sequence number that this thread's next node will get.
next_sequence = torch._C._autograd._get_sequence_nr


class Stamp(list[str]):
    """Where a node was made. A list of lines, because anomaly mode stores and may print it as one."""

    __slots__ = ("foreign", "stack")
    stack: CallStack
    # Made on another thread than the watch's, whose sequence numbers can't be compared.
    foreign: bool


_placing: list[WeakMethod[Callable[[Node], Stamp | None]]] = []


def stamp_of(node: Node) -> Stamp | None:
    notes = node.metadata
    stamp = notes.get(STAMP_KEY, notes.get(ANOMALY_KEY))
    if stamp is None and _placing and (place := _placing[0]()):
        return place(node)
    return stamp if isinstance(stamp, Stamp) else None


def place_unstamped_with(method: Callable[[Node], Stamp | None]) -> None:
    """Have `stamp_of` ask this method about nodes with no stamp, while its object lives and until the next call."""
    _placing[:] = [WeakMethod(method)]


def made_at(node: Node) -> CallStack | None:
    """Where the node was made, if a watch saw it."""
    stamp = stamp_of(node)
    return stamp.stack if stamp is not None else None


def sequence(node: Node) -> int:
    return node._sequence_nr()  # type: ignore[no-any-return]


def born(node: Node) -> float:
    """Its sequence number, or for a node of another thread the equivalent that `graph.clock` has worked out."""
    return node.metadata.get(BORN_KEY, sequence(node))  # type: ignore[no-any-return]


def output_shape(node: Node, output: int) -> tuple[int, ...] | None:
    """None for a nested tensor."""
    metadata = node._input_metadata[output]
    return None if metadata.is_nested_tensor else tuple(metadata.shape)


def leaf_of(node: Node) -> Tensor | None:
    """The tensor whose `.grad` the node fills, if it is that kind of node."""
    return node.variable if type(node) is _AccumulateGrad else None


def operation(node: Node) -> str:
    """`Exp` for ExpBackward0. For a custom Function, its class's name."""
    return re.sub(r"Backward\w*$", "", node.name().rpartition("::")[2])


def custom_function(node: Node) -> type | None:
    return getattr(node, "_forward_cls", None)


def running_node() -> Node | None:
    """The node that the engine is executing on this thread."""
    return torch._C._current_autograd_node()


def producer(tensor: Tensor) -> Node | None:
    """The node behind a tensor.

    Asking a view for its `grad_fn` after a write makes a new node or raises, so its base answers for it.
    """
    node = tensor._base.grad_fn if tensor._base is not None and tensor._version else tensor.grad_fn
    if node is not None and not node._sequence_nr() % BRAKE_SPACING:
        add_brake(node)
    return node


def node_of(tensor: Tensor) -> Node | None:
    """Unlike `producer`, exact for views. A stale view may refuse."""
    try:
        return tensor.grad_fn
    except RuntimeError:
        return None


class _Freeing(threading.local):
    # While this thread frees a graph: the inputs that brakes still hold.
    parked: list[object] | None = None


class _Brake:
    """Keeps a node's inputs alive until the node is gone, so that a graph is freed in a loop and not by recursion."""

    __slots__ = ("inputs",)

    def __init__(self, inputs: object) -> None:
        self.inputs = inputs

    # The default outlives this module's globals when Python exits.
    def __del__(self, freeing: _Freeing = _Freeing()) -> None:  # noqa: B008
        if freeing.parked is not None:
            freeing.parked.append(self.inputs)
            return
        parked = freeing.parked = [self.inputs]
        del self.inputs
        try:
            while parked:
                parked.pop()
        finally:
            freeing.parked = None


def add_brake(node: Node) -> None:
    """Stops the recursion at this node when its graph is freed. Call it for one node in BRAKE_SPACING.

    From torch 2.13, nodes that Python has touched are freed by recursion, which segfaults at a depth
    of about 34,000 on an 8 MB stack.
    """
    if BRAKE_KEY not in node.metadata:
        node.metadata[BRAKE_KEY] = _Brake(node.next_functions)


def make_safe_to_free(nodes: Sequence[Node]) -> None:
    """Call with every node that a walk touched. Each edge between two bands of numbers gets a brake."""
    if len(nodes) <= _SAFE_NODES:
        return
    for node in nodes:
        band = sequence(node) // _BAND
        for child, _ in node.next_functions:
            if child is not None and (number := sequence(child)) // _BAND != band and number != LEAF_SEQUENCE:
                add_brake(node)
                break


@dataclass(frozen=True)
class Saved:
    """One tensor that a node saved for its backward."""

    # The formula's name for it: `self`, `result`, `mat2`.
    slot: str
    tensors: tuple[Tensor, ...] = ()
    freed: bool = False
    # PyTorch's error message, if the tensor was written since.
    complaint: str | None = None


class _HookBlocks:
    """The ranges of sequence numbers in which saved-tensor hooks were on.

    Before torch 2.13 a node can't tell whether reading it would run a hook, such as a checkpoint's recomputation.
    Threads are not told apart, which at worst leaves a node unread.
    """

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        # Older blocks have been dropped, so any node below this number may have hooks.
        self._floor = 0
        self._closed: deque[range] = deque()
        self._open: dict[int, int] = {}

    def entered(self, hooks: object) -> None:
        self._open.setdefault(id(hooks), next_sequence())

    def left(self, hooks: object) -> None:
        self._closed.append(range(self._open.pop(id(hooks), 0), next_sequence()))
        if len(self._closed) > _REMEMBERED_HOOK_BLOCKS:
            self._floor = max(self._floor, self._closed.popleft().stop)

    def may_run_hooks(self, node: Node) -> bool:
        number = sequence(node)
        is_in_open = any(number >= start for start in list(self._open.values()))
        return number < self._floor or is_in_open or any(number in block for block in list(self._closed))


hook_blocks = _HookBlocks()


@cache
def _slots(node_type: type) -> tuple[str, ...]:
    return tuple(name.removeprefix("_raw_saved_") for name in dir(node_type) if name.startswith("_raw_saved_"))


def saves_tensors(node: Node) -> bool:
    return bool(_slots(type(node)))  # type: ignore[arg-type]


def has_saved_hooks(node: Node) -> bool:
    """Whether reading what the node saved may run a hook, such as a checkpoint's recomputation."""
    if not CAN_PEEK_AT_SAVED:
        return saves_tensors(node) and hook_blocks.may_run_hooks(node)
    saved = (getattr(node, f"_raw_saved_{slot}") for slot in _slots(type(node)))  # type: ignore[arg-type]
    return any(each and each.unpack_hook for raw in saved for each in (raw if isinstance(raw, tuple) else (raw,)))


def saved_by(node: Node) -> Iterator[Saved]:
    """What the node saved, leaving out whatever could only be read by running the user's hooks."""
    if not CAN_PEEK_AT_SAVED and saves_tensors(node) and hook_blocks.may_run_hooks(node):
        return
    for slot in _slots(type(node)):  # type: ignore[arg-type]
        try:
            raw = getattr(node, f"_raw_saved_{slot}")
            raws = [each for each in (raw if isinstance(raw, tuple) else (raw,)) if each is not None]
        except RuntimeError as error:
            yield Saved(slot, freed="freed" in str(error))
            continue
        if CAN_PEEK_AT_SAVED and any(each.unpack_hook is not None for each in raws):
            continue
        try:
            value = (
                node.saved_tensors if slot == "tensors" and custom_function(node) else getattr(node, f"_saved_{slot}")
            )
        except RuntimeError as error:
            if "inplace operation" in str(error):
                peeked = tuple(each.data for each in raws) if CAN_PEEK_AT_SAVED else ()
                yield Saved(slot, tuple(each for each in peeked if each is not None), complaint=str(error))
            else:
                yield Saved(slot, freed="freed" in str(error))
            continue
        tensors = tuple(each for each in (value if isinstance(value, tuple) else (value,)) if each is not None)
        if tensors:
            yield Saved(slot, tensors)


def readable_saved(node: Node) -> list[tuple[str, Tensor]]:
    """The saved tensors that can be read and still have their values, each with its slot."""
    intact = (saved for saved in saved_by(node) if not saved.complaint)
    return [(saved.slot, tensor) for saved in intact for tensor in saved.tensors if is_readable(tensor)]


def saved_setting(node: Node, name: str) -> Any:
    """A number that the node saved, such as `ignore_index`. PyTorch gives a negative integer as an unsigned one."""
    value = getattr(node, f"_saved_{name}")
    return value - 2**64 if type(value) is int and value >= 2**63 else value


def saved_operands(node: Node, slots: Collection[str]) -> list[Node]:
    """The nodes of the operands that are saved in these slots, as far as the slots' names tell."""
    operands = [child for child, _ in node.next_functions]
    last = len(operands) - 1
    places = {"self": 0, "input": 0, "other": 1, "weight": 1, "mat2": last, "vec": last, "mat1": last - 1}
    found = [operands[places[slot]] for slot in slots if 0 <= places.get(slot, -1) <= last]
    if any(re.fullmatch(r"weight\d|params", slot) for slot in slots):
        found += operands[1:]
    return [operand for operand in found if operand is not None]


def written_tensor(node: Node, saved: Saved) -> Tensor | None:
    """The tensor that the in-place error is about. Only for a node that has already failed."""
    if saved.tensors or CAN_PEEK_AT_SAVED:
        named = outdated_tensor(saved.complaint or "")
        return next((each for each in saved.tensors if named and shape_of(each) == named.shape), None)
    found: list[Tensor] = []

    def complain_again(_: object) -> Tensor:
        raise RuntimeError(saved.complaint)

    # Older releases show it only to a pack hook, which switches the version check off.
    raw = getattr(node, f"_raw_saved_{saved.slot}")
    for each in raw if isinstance(raw, tuple) else (raw,):
        with suppress(RuntimeError):
            each.register_hooks(lambda tensor: found.append(tensor.detach()), complain_again)
    return written_tensor(node, Saved(saved.slot, tuple(found), complaint=saved.complaint)) if found else None


def is_freed(node: Node) -> bool:
    """Whether a pass released tensors that the node needs. A node that saves nothing is never freed."""
    return any(saved.freed for saved in saved_by(node))
