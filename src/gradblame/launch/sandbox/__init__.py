"""Keeps a trial from changing the user's files. It guards against accidents, not against a hostile script."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain

from gradblame.launch.sandbox import imports, landlock, redirect
from gradblame.launch.sandbox.shadow import Shadow, real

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
# Scripts often make their output folder through the shell, which would be refused or would write outside the sandbox.
_MKDIR = """\
#!/bin/sh
case "$1" in -p) shift ;; -*) exec {mkdir} "$@" ;; esac
exec {python} -c 'import os, sys; [os.makedirs(path, exist_ok=True) for path in sys.argv[1:]]' "$@"
"""
_REFUSAL = re.compile(
    r"Permission denied|a trial may not change|Invalid cross-device link|[Rr]ead-?only (file|database)"
)
_NOT_FOUND = re.compile(
    r"No such file|not exist|not found|(can'?t|cannot|could not|failed to|unable to) open", re.IGNORECASE
)
_WORDS = re.compile(r"""(?<=['"])[^'"\n]+(?=['"])|[^\s'"<>]+""")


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
    if os.name == "posix" and (mkdir := shutil.which("mkdir")):
        with open(os.path.join(start_up, "mkdir"), "w") as script:
            script.write(_MKDIR.format(mkdir=shlex.quote(mkdir), python=shlex.quote(sys.executable)))
        os.chmod(script.name, 0o700)
        os.environ["PATH"] = os.pathsep.join([start_up, os.environ.get("PATH", os.defpath)])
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


def weakness() -> str | None:
    """What the sandbox can't stop on this system, if that is more than usual."""
    if landlock.version():
        return None
    return "this system has no Landlock, so writes by C libraries and by other programs do reach your files"


def explain_failure(error: BaseException | None, stderr: Iterable[str]) -> str | None:
    """In a process that has entered: how the sandbox may have made the program fail, if there is a sign of that."""
    text = str(error) if isinstance(error, OSError | RuntimeError | ValueError) else ""
    for word in _WORDS.findall(text)[:50] if _NOT_FOUND.search(text) else ():
        with suppress(OSError, ValueError):
            if os.path.lexists(word) and not real.access(word, os.F_OK):
                return f"{word} was written to the sandbox's scratch folder, where C code does not look for it"
    for line in filter(_REFUSAL.search, chain(text.splitlines(), stderr)):
        return f"the sandbox refuses writes that it can't redirect, and the run said: {line.strip()[:200]}"
    return None
