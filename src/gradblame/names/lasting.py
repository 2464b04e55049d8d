"""Names that are the same in another run of the program, wherever it is stopped. They are for comparing two runs."""

from __future__ import annotations

import gc
import sys
from collections.abc import Collection

from torch import Tensor, nn

from gradblame.compat.objects import is_a, is_module, modules_in, outermost, parameters_in, registered
from gradblame.compat.tensors import PLAIN_TYPES
from gradblame.names.holders import Holders
from gradblame.source.libraries import LIBRARIES
from gradblame.source.sites import Locator, frames_from

# The attributes under which wrappers keep the module that they wrap.
_WRAPPED = {"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"} | {each.wrapped_as for each in LIBRARIES}
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)
_MOST_TENSORS, _MOST_ELEMENTS = 400, 1 << 20
# Of the budget of a search. It is spent before the time limit is, so each run finds the same tensors.
_SHARE = 0.1


def tensors_in_sight(locator: Locator) -> dict[str, Tensor]:
    """The plain tensors that the user's variables lead to, nearest first, but for the very large ones.

    `{"hidden": ..., "model.cell.v": ..., 'state["mean"]': ...}`. A tensor comes once for each name that it has.
    """
    found: dict[str, Tensor] = {}
    for holder in _search(locator).tensors:
        tensor = holder.thing
        is_plain = type(tensor) in PLAIN_TYPES and not tensor.is_nested and tensor.numel() <= _MOST_ELEMENTS
        if is_plain and not holder.in_library and len(found) < _MOST_TENSORS:
            found.setdefault(holder.name, tensor)
    return found


def names_of(wanted: Collection[int], locator: Locator) -> dict[int, str]:
    """The names of the modules and tensors with these ids, as in a state dict: `blocks.0.attention.weight`.

    Wrappers such as DDP's `module` are left out. A model's own name comes first only if there are several models.
    """
    # Not only those in sight: the function that had the model may have returned.
    trees = [(root, _paths_in(root)) for root in outermost(filter(is_module, gc.get_objects()))]
    places: dict[int, tuple[nn.Module, str]] = {}
    # The largest first, since a container that is made on the side, say for an optimizer, gives worse names.
    for root, paths in sorted(trees, key=lambda tree: -len(tree[1])):
        places |= {key: (root, path) for key, path in paths.items() if key in wanted and key not in places}
    roots = {id(root): root for root, _ in places.values()}
    models = sum(bool(parameters_in(root)) for root in roots.values())
    holders = _search(locator)
    names = {key: name.removeprefix("self.") for key, name in holders.names_by_id(wanted).items()}
    for key, (root, path) in places.items():
        is_clear = path and models == 1 and registered(root, "_modules") and not path[0].isdigit()
        names[key] = path if is_clear else f"{_title(root, holders)}.{path}".rstrip(".")
    return names


def _search(locator: Locator) -> Holders:
    return Holders(frames_from(sys._getframe(1)), locator, outermost_first=True, share=_SHARE)


def _title(model: nn.Module, holders: Holders) -> str:
    holder = holders.of(model)
    if holder is None or holder.in_library or holder.name == "self":
        return type(model).__name__
    return holder.name.removeprefix("self.")


def _paths_in(root: nn.Module) -> dict[int, str]:
    """The path of each of its modules and parameters, by their ids."""
    paths = {id(root): ""}
    for _, module in modules_in(root):
        own = paths[id(module)]
        for key, member in (*registered(module, "_parameters"), *registered(module, "_modules")):
            is_wrapped = key in _WRAPPED or (key == "module" and is_a(module, _PARALLEL))
            paths.setdefault(id(member), own if is_wrapped else f"{own}.{key}".lstrip("."))
    return paths
