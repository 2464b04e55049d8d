"""Keeps a trial from changing the user's files. It guards against accidents, not against a hostile script."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Mapping

from gradblame.launch.sandbox import imports, landlock, redirect
from gradblame.launch.sandbox.shadow import Shadow

_QUIET_ENVIRONMENT = {"MPLBACKEND": "Agg", "PYTHONBREAKPOINT": "0", "WANDB_MODE": "disabled", "COMET_MODE": "offline"}
_COMPILER_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
# Runs first in every Python that the script starts, and then makes way for the user's own `sitecustomize`.
_START_UP = """\
import os, sys
sys.dont_write_bytecode = True
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
try:
    from gradblame.launch.sandbox import join
except ImportError:
    pass
else:
    join{arguments!a}
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = this
"""


def environment(caches: str) -> dict[str, str]:
    """Variables for a trial. Importing torch's compiler already makes its cache, so they are set before that."""
    return _QUIET_ENVIRONMENT | {name: os.path.join(caches, name.lower()) for name in _COMPILER_CACHES}


def enter(folder: str, caches: str, overlay: Mapping[str, bytes], landlocked: bool = True) -> None:
    """From now on this process writes only under `folder` and `caches`, and sees `overlay` in place of those files."""
    arguments = folder, caches, tempfile.gettempdir(), list(overlay)
    start_up = os.path.join(folder, "start-up")
    os.mkdir(start_up)
    with open(os.path.join(start_up, "sitecustomize.py"), "w") as script:
        script.write(_START_UP.format(arguments=arguments))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [start_up, os.environ.get("PYTHONPATH")]))
    if landlocked:
        # Devices, shared memory and thread names are written through /dev and /proc.
        landlock.confine_writes([folder, caches, "/dev", "/proc"])
    os.environ["TMPDIR"] = tempfile.tempdir = join(*arguments).temporary_folder
    for path, data in overlay.items():
        with open(path, "wb") as file:
            file.write(data)


def join(folder: str, caches: str, temporary: str, edited: list[str]) -> Shadow:
    """Redirect this process's files. It shares what the trial has written, but not what it has removed or renamed."""
    shadow = Shadow(os.path.join(folder, "files"), temporary, shared=[folder, caches])
    sys.dont_write_bytecode = True
    redirect.install(shadow)
    imports.install(shadow, edited)
    return shadow
