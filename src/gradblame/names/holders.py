"""Who holds a tensor, and what the user would call it. Runs none of the user's code."""

from __future__ import annotations

import json
import re
import sys
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Literal

from torch import Tensor, nn
from torch.optim import Optimizer

from gradblame.compat.objects import (
    captured_by,
    container_type,
    entries_of,
    fields_of,
    home_of,
    is_a,
    is_module,
    items_of,
    member,
    namespace,
)
from gradblame.source.libraries import LIBRARIES
from gradblame.source.ownership import Owner
from gradblame.source.sites import Locator, Site

MOST_OBJECTS = 300_000
MOST_SECONDS = 2.0
# Larger containers are usually data, so they are searched last.
_LARGE, _LARGE_IF_NUMBERS = 10_000, 100
_MOST_ALIASES = 8
# By id, as hashing or comparing a class runs its metaclass.
_ATOMS = frozenset(map(id, (int, float, str, bytes, bool, complex, type(None))))
# DistributedDataParallel's own lists of the tensors that its module holds under better names.
_SECOND_LISTS = frozenset({"_module_parameters", "modules_buffers", "named_module_buffers"})
# Modules serve the entries of these dicts as attributes.
_TABLES = {"_modules", "_parameters", "_buffers"} | {each.attribute_table for each in LIBRARIES}
_NOT_THE_USERS = re.compile(r"__\w*|_+|_i*\d*|_[iod]h|In|Out|exit|quit|get_ipython|@.*|\..*")

Step = tuple[Literal["variable", "attribute", "item", "closure"], Any]


@dataclass(slots=True, eq=False)
class Holder:
    """One path from a variable to an object, such as `net` -> `.cell` -> `.v`."""

    thing: Any
    parent: Holder | None
    step: Step
    # For a local variable, the line that its function is running. None for a global.
    scope: Site | None = None

    @property
    def chain(self) -> list[Holder]:
        chain: list[Holder] = [self]
        while chain[-1].parent is not None:
            chain.append(chain[-1].parent)
        return chain[::-1]

    @property
    def name(self) -> str:
        """As a state dict has it: `net.enter.2.v`. A value in a closure has the closure's name for it."""
        text = ""
        for how, key in (link.step for link in self.chain):
            if how in ("variable", "closure"):
                text = key
            else:
                text += f".{key}" if how == "attribute" else f"[{_key(key)}]"
        return text

    @property
    def expression(self) -> str | None:
        """As Python needs it: `net.enter[2].v`."""
        text = ""
        for how, key in (link.step for link in self.chain):
            if how == "closure" or key is ...:
                return None
            if how == "variable":
                text = key
            elif how == "item" or not key.isidentifier():
                # A layer in a Sequential or a ModuleDict may have any name.
                text += f"[{key if how == 'attribute' and key.isdigit() else _key(key)}]"
            else:
                text += f".{key}"
        return text

    @property
    def key(self) -> str:
        """Its last step, as `source.flow.key_of` gives it."""
        return f".{self.step[1]}" if self.step[0] == "attribute" else str(self.step[1])

    @property
    def in_library(self) -> bool:
        """Whether the path starts from a library's variable, so that the user's code can't refer to it."""
        scope = self.variable.scope
        return scope is not None and scope.file.in_library

    @property
    def is_list(self) -> bool:
        return type(self.thing) in (list, deque)

    @property
    def variable(self) -> Holder:
        return self.chain[0]

    @property
    def attribute(self) -> Holder | None:
        """The last link that is an attribute."""
        return next((link for link in reversed(self.chain) if link.step[0] == "attribute"), None)

    @property
    def modules(self) -> list[Holder]:
        """The modules on the path, outermost first."""
        return [link for link in self.chain if is_module(link.thing)]


def _key(key: Any) -> str:
    return "..." if key is ... else json.dumps(key, ensure_ascii=False) if type(key) is str else str(key)


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, `f_locals` leaves a copy on the frame that would keep its tensors alive."""
    view = frame.f_locals
    variables = dict(view)
    is_function = frame.f_code.co_flags & 1
    # The three references are the frame's, `view` and the argument; a fourth is the user's own `locals()`.
    if type(view) is dict and is_function and sys.getrefcount(view) <= 3 and frame.f_trace is None:
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars):
            view.pop(name, None)
    return variables


class Holders:
    """One breadth-first search from the user's frames. It keeps all that it finds alive, so don't keep it."""

    def __init__(
        self, frames: Iterable[FrameType], locator: Locator, *, outermost_first: bool = False, share: float = 1.0
    ) -> None:
        """`frames` come innermost first, and the names are those of the innermost function that has one.

        With `outermost_first` they are the script's, which are the same wherever the program is: `generator`, not
        the `net` of `def step(net)`. `share` is how much of the usual budget the search may use.
        """
        self.tensors: list[Holder] = []
        self.optimizers: dict[int, Holder] = {}
        # Whether the budget ran out.
        self.cut_short = False
        self._locator = locator
        self._first: dict[int, Holder] = {}
        self._others: dict[int, list[Holder]] = {}
        self._modules: list[Holder] = []
        self._submodules: set[int] = set()
        self._left = int(share * MOST_OBJECTS)
        frames = list(frames)
        running = [frame for frame in frames if locator.is_program(frame.f_code)]
        while running and not locator.is_user(running[-1].f_code):
            running.pop()
        users = [frame for frame in running if locator.is_user(frame.f_code)]
        if outermost_first:
            # The script may have ended already.
            self._search([*_variables(vars(sys.modules["__main__"]), None), *self._roots(users[::-1])])
        else:
            self._search(self._roots(users))
        # Afterwards, so that whatever the user can reach goes by the user's name.
        if not self.cut_short:
            self._search(self._roots([frame for frame in running if not locator.is_user(frame.f_code)]))
        if not (self.cut_short or self._modules):
            self._search(self._frameworks_model(frames))

    def where(self, test: Callable[[Tensor], bool]) -> list[Holder]:
        return [holder for holder in self.tensors if test(holder.thing)]

    def names_by_id(self, ids: Iterable[int]) -> dict[int, str]:
        """The best name of each of these tensors that has one. A name inside a model beats a loop variable."""
        wanted = set(ids)
        found = sorted(
            self.where(lambda tensor: id(tensor) in wanted), key=lambda holder: (holder.in_library, not holder.modules)
        )
        names: dict[int, str] = {}
        for holder in found:
            names.setdefault(id(holder.thing), holder.name)
        return names

    def of(self, thing: object) -> Holder | None:
        """The best path to an object other than a tensor."""
        return self._first.get(id(thing))

    def aliases(self, holder: Holder) -> list[Holder]:
        """Every path that was found to the same object."""
        return [holder, *(each for each in self._others.get(id(holder.thing), ()) if each is not holder)]

    @property
    def models(self) -> dict[str, nn.Module]:
        """The top-level modules."""
        return {each.name: each.thing for each in self._modules if id(each.thing) not in self._submodules}

    def _roots(self, frames: list[FrameType]) -> Iterator[Holder]:
        namespaces = [(variables_of(f), self._locator.site(f.f_code, f.f_lasti)) for f in frames]
        # A library's globals keep their scope, which tells them from the user's.
        homes = {id(frame.f_globals): (frame, scope) for frame, (_, scope) in zip(frames, namespaces, strict=True)}
        outer = [(dict(frame.f_globals), scope if scope.file.in_library else None) for frame, scope in homes.values()]
        for variables, scope in [*namespaces, *outer]:
            yield from _variables(variables, scope)

    def _frameworks_model(self, frames: list[FrameType]) -> list[Holder]:
        """After `Trainer().fit(Net())`, no variable of the program's leads to the model."""
        owner_of = self._locator.ownership.of
        theirs = (frame for frame in reversed(frames) if owner_of(frame.f_code.co_filename) is Owner.FRAMEWORK)
        models = (thing for frame in theirs for thing in variables_of(frame).values() if is_module(thing))
        return [Holder(model, None, _by_class(model)) for model in islice(models, 1)]

    def _search(self, roots: Iterable[Holder]) -> None:
        deadline = time.monotonic() + MOST_SECONDS
        queue: deque[Holder] = deque()
        large: deque[Holder] = deque()
        for root in roots:
            self._meet(root, queue)
        while queue or large:
            holder = queue.popleft() if queue else large.popleft()
            if queue and _looks_like_data(holder.thing):
                large.append(holder)
                continue
            for step, part in self._parts(holder.thing):
                self._left -= 1
                if self._left < 0 or (not self._left % 4096 and time.monotonic() > deadline):
                    self.cut_short = True
                    return
                if id(type(part)) not in _ATOMS:
                    self._meet(Holder(part, holder, step), queue)

    def _meet(self, holder: Holder, queue: deque[Holder]) -> None:
        thing, kind = holder.thing, type(holder.thing)
        if issubclass(kind, Tensor):
            self.tensors.append(holder)
            return
        first = self._first.setdefault(id(thing), holder)
        if is_module(thing) and holder.parent is not None and is_module(holder.parent.thing):
            is_news = id(thing) not in self._submodules and all(link is not first for link in holder.chain[:-1])
            if is_news:
                # A layer is better known by its place in the model than by a variable left over from a loop.
                first.parent, first.step, first.scope = holder.parent, holder.step, None
                self._submodules.add(id(thing))
        if first is not holder:
            others = self._others.setdefault(id(thing), [first])
            if len(others) < _MOST_ALIASES:
                others.append(holder)
        elif issubclass(kind, Optimizer):
            self.optimizers[id(thing)] = holder
        elif id(kind) not in _ATOMS:
            if is_module(thing):
                self._modules.append(holder)
                if _is_deep_in_a_trainer(holder) and self.is_users(kind):
                    holder.step = _by_class(thing)
            queue.append(holder)

    def _parts(self, thing: Any) -> Iterator[tuple[Step, Any]]:
        kind = type(thing)
        if (base := container_type(thing)) is not None:
            if kind is not base:
                yield from attributes_of(thing)
            yield from _items(thing)
        elif kind is FunctionType:
            if self._locator.is_user(thing.__code__):
                yield from ((("closure", name), value) for name, value in captured_by(thing))
        elif kind is MethodType:
            yield ("closure", "self"), thing.__self__
        elif kind is partial:
            yield from ((("attribute", name), getattr(thing, name)) for name in ("func", "args", "keywords"))
        elif self.is_users(thing) if issubclass(kind, (type, ModuleType)) else not _is_ours(kind):
            yield from attributes_of(thing)

    def is_users(self, thing: Any) -> bool:
        """Whether a class or a Python module is defined in the user's code."""
        module = sys.modules.get(home_of(thing)) if is_a(thing, type) else thing
        file = dict.get(namespace(module), "__file__")
        return type(file) is str and self._locator.ownership.of(file) is Owner.USER


def _variables(variables: dict[str, Any], scope: Site | None) -> Iterator[Holder]:
    for name, thing in list(variables.items()):
        if type(name) is str and not _NOT_THE_USERS.fullmatch(name):
            yield Holder(thing, None, ("variable", name), scope)


def _by_class(model: nn.Module) -> Step:
    """As for a value in a closure, the name is no expression."""
    return "closure", type(model).__name__


def _is_deep_in_a_trainer(model: Holder) -> bool:
    """As in `trainer._data_connector._datahook_selector.model`, which means nothing to the user."""
    if model.parent is None or is_module(model.parent.thing):
        return False
    private = [link for link in model.chain if link.step[0] == "attribute" and link.step[1].startswith("_")]
    return len(private) > 1 and len(model.modules) == 1


def _is_ours(kind: type) -> bool:
    """The user's `watch` leads to all that was recorded, which holds no tensor and would use up the budget."""
    return home_of(kind).startswith("gradblame.")


def _looks_like_data(thing: Any) -> bool:
    base = container_type(thing)
    if base is None or base.__len__(thing) <= _LARGE_IF_NUMBERS:
        return False
    return base.__len__(thing) > _LARGE or all(id(type(part)) in _ATOMS for _, part in islice(items_of(thing), 8))


def _items(container: Any) -> Iterator[tuple[Step, Any]]:
    fields = member(type(container), "_fields") if is_a(container, tuple) else None
    if type(fields) is tuple and len(fields) == tuple.__len__(container) and all(type(each) is str for each in fields):
        return ((("attribute", fields[index]), value) for index, value in items_of(container))
    return ((("item", key), value) for key, value in items_of(container))


def attributes_of(thing: Any) -> Iterator[tuple[Step, Any]]:
    is_layer = is_a(thing, nn.Module)
    for name, value in fields_of(thing):
        if is_layer and name in _TABLES and is_a(value, dict):
            yield from ((("attribute", key), part) for key, part in entries_of(value) if type(key) is str)
        elif is_layer and (type(value) is OrderedDict or type(value) is set) and not value:
            # Each module has a dozen tables of hooks, which are nearly always empty.
            continue
        elif not (name.startswith("__") or (is_layer and name in _SECOND_LISTS)):
            yield ("attribute", name), value
