"""Wrappers around PyTorch's functions that show neither in a traceback nor to `torch.compile`.

wrap(patches, GradScaler, "scale", before=lambda args: print("scaling", args[1]))
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from gradblame.compat.dynamo import hidden_alone, is_being_inlined, unseen
from gradblame.compat.patches import Patches, drop_own_frame

# The positional arguments of a call. For a method, the first is `self`.
Args = tuple[Any, ...]
Leave = Callable[[], object]


def wrap(
    patches: Patches,
    owner: Any,
    name: str,
    *,
    before: Callable[[Args], object] | None = None,
    after: Callable[[Args, Any], object] | None = None,
    around: Callable[[Args], Leave | None] | None = None,
) -> None:
    """Call `before` and `around` ahead of each call, and `after` with its result if it returns.

    What `around` returns is called at the end, even if the call raises. Code that Dynamo inlines gets no callback.
    """
    original = _inherited(owner, name) if isinstance(owner, type) and name not in vars(owner) else getattr(owner, name)

    @hidden_alone
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        is_watched = not is_being_inlined()
        if is_watched and before is not None:
            call_unseen(before, args)
        leave = call_unseen(around, args) if is_watched and around is not None else None
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise
        finally:
            if leave is not None:
                call_unseen(leave)
        if is_watched and after is not None:
            call_unseen(after, args, result)
        return result

    is_static = isinstance(owner, type) and isinstance(inspect.getattr_static(owner, name), staticmethod)
    patches.set(owner, name, staticmethod(wrapper) if is_static else wrapper)


def _inherited(owner: Any, name: str) -> Callable[..., Any]:
    """Looked up at each call, because the base may be patched later, as `torch.fx` patches `Module.__call__`."""
    return hidden_alone(lambda self, /, *args, **kwargs: getattr(super(owner, self), name)(*args, **kwargs))


def transparent(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a replacement that does more than `wrap` can, such as change the arguments. It adds a frame to the stack."""
    hidden_alone(function)

    @hidden_alone
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise

    return wrapper


@unseen
def call_unseen(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)
