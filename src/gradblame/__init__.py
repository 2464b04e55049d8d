"""git blame for PyTorch gradients."""

from __future__ import annotations

from importlib import import_module

# Spelt out so that importing the package, as `--help` and the pytest plugin do, stays instant.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from gradblame.frontends.api import check_gradients, show
    from gradblame.frontends.watching import watch

__all__ = ["check_gradients", "show", "watch"]

_HOMES = {
    "watch": "gradblame.frontends.watching",
    "check_gradients": "gradblame.frontends.api",
    "show": "gradblame.frontends.api",
    # IPython looks for these two on the package that `%load_ext` names.
    "load_ipython_extension": "gradblame.frontends.ipython",
    "unload_ipython_extension": "gradblame.frontends.ipython",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
