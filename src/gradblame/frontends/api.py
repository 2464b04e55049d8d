"""`gradblame.check_gradients` and `gradblame.show`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType, MethodType
from typing import Any, get_args

from torch import Tensor, nn

from gradblame.compat.nodes import Node
from gradblame.compat.objects import is_module
from gradblame.graph.reach import reach_of
from gradblame.kinds.catalog import load_words
from gradblame.names.holders import Holders, variables_of
from gradblame.recorder.watch import paused
from gradblame.render.html import render_reach
from gradblame.render.printer import Progress
from gradblame.render.svg import NO_GRAPHVIZ, can_draw, render_svg
from gradblame.render.tables import format_check, format_reach
from gradblame.report.check import Axis, Check
from gradblame.report.files import Destination
from gradblame.report.model import Finding
from gradblame.report.reach import Reach
from gradblame.report.redaction import redacted, values_given_to
from gradblame.settings import load_options
from gradblame.source.ownership import Ownership
from gradblame.source.sites import CallStack, Locator
from gradblame.trackers.origins.cuts import Cut
from gradblame.trackers.origins.tags import join_of
from gradblame.verify.check import Setting, check
from gradblame.wording.findings import finding_for


class GradientCheck:
    """The result of `check_gradients`. Print it for the table. It is true if `ok`."""

    def __init__(self, result: Check) -> None:
        self._result = result

    @property
    def ok(self) -> bool:
        """Whether every gradient was shown to be correct, and nothing leaks along `batch_dim` or `causal_dim`."""
        return self._result.ok

    @property
    def findings(self) -> list[Finding]:
        return self._result.findings

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return format_check(self._result)


class Shown:
    """The result of `show`. Print it, save it, or let a notebook display it. It holds no tensor."""

    def __init__(self, reach: Reach) -> None:
        self._reach = reach

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to a `.svg` file, or the table and the picture to a `.html` file.

        A file that gradblame did not write is never replaced.
        """
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".html"):
            raise ValueError(f"can't save to {os.fspath(path)!r}: the name must end in .svg or .html")
        reach = redacted(self._reach, values_given_to(sys.argv))
        if suffix == ".svg":
            if not can_draw():
                raise ModuleNotFoundError(NO_GRAPHVIZ, name="pygraphviz")
            Destination(os.fspath(path), "svg").write(render_svg(reach.picture, alone=True))
        else:
            Destination(os.fspath(path), "html").write(render_reach(reach, whole_page=True))

    def __repr__(self) -> str:
        return format_reach(self._reach)

    def _repr_html_(self) -> str:
        return render_reach(self._reach, whole_page=False)


def check_gradients(
    model: Callable[..., Any],
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    loss: Callable[[Any], Tensor] | None = None,
    *,
    batch_dim: int | None = None,
    causal_dim: int | None = None,
) -> GradientCheck:
    """Compare autograd with float64 finite differences on a copy of `model`, and find the line where they differ.

    `model` is a module, or any callable; for a callable, the parameters of all that it refers to are checked.
    The copy is called as `model(*args, **kwargs)`; anything but a plain tuple or list is the only argument.
    `loss` maps its output to a scalar. The default is a sum of all floating-point outputs, with random weights.
    With `batch_dim`, no sample's output may depend on another sample. With `causal_dim`, no position's may depend on
    a later one. Each is an axis of the inputs and the outputs.
    The model, its `.grad`, its buffers and the random streams are left as they were.
    """
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"model must be a torch.nn.Module or a function, not {type(model).__name__}")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}; give several inputs as one tuple")
    if loss is not None and not callable(loss):
        raise TypeError(f"loss must be a function from the model's output to a scalar, not {type(loss).__name__}")
    axes: dict[Axis, int] = {}
    for axis, dim in zip(get_args(Axis), (batch_dim, causal_dim), strict=True):
        if type(dim) is int:
            axes[axis] = dim
        elif dim is not None:
            raise TypeError(f"{axis}_dim must be an int or None, not {type(dim).__name__}")
    if batch_dim is not None and batch_dim == causal_dim:
        raise ValueError(f"batch_dim and causal_dim must be different axes, but both are {batch_dim}")
    options = load_options()
    load_words()
    owner = model.__self__ if isinstance(model, MethodType) else model
    name = _name_of(owner, sys._getframe(1)) or "model"
    if isinstance(model, nn.parallel.DistributedDataParallel):
        # A copy of the wrapper would wait for the other ranks.
        model, name = model.module, f"{name}.module"
    setting = Setting(name, Locator(Ownership(options.libraries)), options.ignore, axes, Progress())
    args = tuple(args) if type(args) in (tuple, list) else (args,)
    rows, axis_rows, causes = check(model, args, kwargs or {}, loss, setting)
    return GradientCheck(Check(name, rows, [finding_for(cause, setting.locator) for cause in causes], axis_rows))


def show(loss: Tensor, model: nn.Module | Sequence[nn.Module] | Mapping[str, nn.Module] | None = None) -> Shown:
    """Which modules `loss` reaches and which it doesn't, with freed, stale and cut parts marked.

    `model` is a module, or a list or dict of them. The default is every module that the caller's variables lead to.
    """
    if not isinstance(loss, Tensor):
        raise TypeError(f"loss must be a tensor, not {type(loss).__name__}")
    frame = sys._getframe(1)
    if model is None:
        # The search skips code that isn't the user's, such as `python -c`.
        modules = Holders([frame], Locator()).models or {
            name: each for name, each in _variables(frame).items() if is_module(each)
        }
    elif isinstance(model, Mapping):
        modules = {str(name): each for name, each in model.items()}
    elif isinstance(model, list | tuple):
        modules = {_name_of(each, frame) or f"model[{position}]": each for position, each in enumerate(model)}
    else:
        modules = {_name_of(model, frame) or "model": model}  # type: ignore[dict-item]
    if not all(isinstance(each, nn.Module) for each in modules.values()):
        raise TypeError("model must be a torch.nn.Module, or a list or dict of them")
    with paused():
        return Shown(reach_of(loss, _name_of(loss, frame), modules, _cuts_joining))


def _cuts_joining(node: Node) -> Iterator[tuple[CallStack, Callable[[Tensor], bool]]]:
    join = join_of(node)
    if join is None:
        return
    for origin in join.origins:
        if isinstance(origin, Cut) and not origin.spent:
            yield origin.site.switch or origin.site.stack, origin.site.cuts_off


def _variables(frame: FrameType) -> dict[str, object]:
    """The caller's variables, locals first, without IPython's `_3` and pytest's `@py_assert0`."""
    scopes = [variables_of(frame), frame.f_globals]
    names = [name for scope in scopes for name in list(scope) if name.isidentifier() and not name.startswith("_")]
    return {name: next(scope[name] for scope in scopes if name in scope) for name in names}


def _name_of(value: object, frame: FrameType) -> str | None:
    return next((name for name, each in _variables(frame).items() if each is value), None)
