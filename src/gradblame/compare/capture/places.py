"""Where things happened, and what the user calls them."""

from __future__ import annotations

import ast
import gc
import sys
import zlib
from collections.abc import Collection, Iterator
from types import CodeType

from torch import Tensor, nn

from gradblame.compare.recording import Line, StackId
from gradblame.source.events import event_at
from gradblame.source.sites import CallStack, Locator, Site, frames_from
from gradblame.source.syntax import source_at

# The attributes under which wrappers keep the module that they wrap.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_forward_module")
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)
_LONGEST_CONTAINER = 256


class Places:
    """Gives each call stack a number, and at the end the lines behind the numbers."""

    def __init__(self, locator: Locator) -> None:
        self.locator = locator
        self._numbers: dict[CallStack, StackId] = {}

    def here(self) -> CallStack:
        return self.locator.stack(sys._getframe(1))

    def statements_of(self, code: CodeType) -> list[CallStack]:
        """Each line of one of the user's functions, by its last instruction."""
        if not self.locator.is_user(code):
            return []
        lines = {line: end - 2 for _, end, line in code.co_lines() if line}
        # The first is only its heading, unless it is a lambda.
        body = sorted(lines)[1:] or list(lines)
        return [self.locator.stack_of_site(self.locator.site(code, lines[line])) for line in body]

    def number(self, stack: CallStack) -> StackId:
        return self._numbers.setdefault(stack, len(self._numbers))

    def optional(self, stack: CallStack | None) -> StackId | None:
        return None if stack is None else self.number(stack)

    def tables(self) -> tuple[list[Line], list[list[int]]]:
        sites: dict[tuple[Site, bool], int] = {}
        stacks = []
        for stack in self._numbers:
            calls = [(site, False) for site in stack.calls] + ([(stack.library, True)] if stack.library else [])
            stacks.append([sites.setdefault(call, len(sites)) for call in calls])
        return [_line(*call) for call in sites], stacks


def _line(site: Site, in_library: bool) -> Line:
    event = event_at("made", site, "")
    node = source_at(site)
    statement = node.statement.node if node else None
    is_simple = statement is not None and not hasattr(statement, "body")
    text = ast.unparse(statement) if statement is not None and is_simple else (event.code or "").strip()
    checksum = zlib.crc32(text.encode(errors="replace"))
    return Line(event.file, event.line, event.code, event.column, event.end_column, in_library, checksum)


def names_of(wanted: Collection[int], locator: Locator) -> dict[int, str]:
    """Dotted names for modules and weights, by their ids. A model's own name leads only if there are several."""
    modules = [thing for thing in gc.get_objects() if issubclass(type(thing), nn.Module) and "_modules" in vars(thing)]
    inner = {id(child) for module in modules for child in module._modules.values()}
    variables = _variables(locator)
    trees = [(root, dict(_members(root, "", set()))) for root in modules if id(root) not in inner]
    names: dict[int, tuple[nn.Module, str]] = {}
    # The largest first: a container made on the side, say for an optimizer, names nothing.
    for root, members in sorted(trees, key=lambda tree: -len(tree[1])):
        names |= {key: (root, name) for key, name in members.items() if key in wanted and key not in names}
    models = {id(root) for root, _ in names.values() if next(root.parameters(), None) is not None}
    found = {key: variables[key] for key in wanted if key in variables}
    for key, (root, name) in names.items():
        title = variables.get(id(root), type(root).__name__)
        is_clear = name and len(models) == 1 and root._modules and not name[0].isdigit()
        found[key] = name if is_clear else f"{title}.{name}".rstrip(".")
    return found


def _members(module: nn.Module, name: str, seen: set[int]) -> Iterator[tuple[int, str]]:
    yield id(module), name
    for key, member in [*module._parameters.items(), *module._modules.items()]:
        if member is not None and id(member) not in seen:
            seen.add(id(member))
            is_wrapped = key in _WRAPPED or (key == "module" and isinstance(module, _PARALLEL))
            path = name if is_wrapped else f"{name}.{key}".lstrip(".")
            yield from _members(member, path, seen) if isinstance(member, nn.Module) else [(id(member), path)]


def _variables(locator: Locator) -> dict[int, str]:
    frames = [frame for frame in frames_from(sys._getframe(1)) if locator.is_user(frame.f_code)]
    # Outer scopes first, where a network still has its own name and not that of a function's parameter.
    scopes = [vars(sys.modules["__main__"]), *(frame.f_locals for frame in reversed(frames))]
    scopes += [getattr(scope.get("self"), "__dict__", {}) for scope in scopes]
    named = [(str(name), thing) for scope in scopes for name, thing in list(scope.items()) if name != "self"]
    for name, thing in list(named):
        if type(thing) in (list, tuple, dict) and len(thing) <= _LONGEST_CONTAINER and not name.startswith("_"):
            items = thing.items() if type(thing) is dict else enumerate(thing)
            named += [(f"{name}[{key!r}]", item) for key, item in items if type(key) in (int, str)]
    return {id(thing): name for name, thing in reversed(named) if issubclass(type(thing), nn.Module | Tensor)}
