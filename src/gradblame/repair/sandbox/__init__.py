"""Keeps a trial from changing the user's files. It guards against accidents, not against a hostile script."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Mapping

from gradblame.repair.sandbox import imports, landlock, redirect
from gradblame.repair.sandbox.shadow import Shadow

_QUIET_ENVIRONMENT = {"MPLBACKEND": "Agg", "PYTHONBREAKPOINT": "0", "WANDB_MODE": "disabled", "COMET_MODE": "offline"}
_COMPILER_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")


def environment(caches: str) -> dict[str, str]:
    """Variables for a trial. Importing torch's compiler already makes its cache, so they are set before that."""
    return _QUIET_ENVIRONMENT | {name: os.path.join(caches, name.lower()) for name in _COMPILER_CACHES}


def enter(folder: str, caches: str, overlay: Mapping[str, bytes]) -> None:
    """From now on this process writes only under `folder` and `caches`, and sees `overlay` in place of those files."""
    shadow = Shadow(os.path.join(folder, "files"), shared=[folder, caches])
    sys.dont_write_bytecode = True
    os.environ["TMPDIR"] = tempfile.tempdir = shadow.temporary_folder
    # Devices, shared memory and thread names are written through /dev and /proc.
    landlock.confine_writes([folder, caches, "/dev", "/proc"])
    redirect.install(shadow)
    imports.install(shadow, overlay)
    for path, data in overlay.items():
        with open(path, "wb") as file:
            file.write(data)
