"""Imported as each Python process of a rerun starts, before the program's first line."""

from __future__ import annotations

import os
from _random import Random
from types import ModuleType

from gradblame.compat.imports import AfterImport
from gradblame.launch import FOLDER_VARIABLE, SANDBOX_VARIABLE, UNCONFINED

_SEED = 0


def _seed_numpy(module: ModuleType) -> None:
    module.seed(_SEED)
    # Where `default_rng()` gets its entropy.
    module.bit_generator.randbits = Random(_SEED).getrandbits


if (_marker := os.environ.get(SANDBOX_VARIABLE, "")) == UNCONFINED:
    from gradblame.launch.sandbox import unconfined

    unconfined.install(os.environ[FOLDER_VARIABLE])
elif not os.path.exists(_marker):
    # A daemon has started this process, as SLURM's does for `srun`.
    os.write(2, b"gradblame: refused a process that was started outside the sandbox; --no-sandbox permits it.\n")
    os._exit(1)

# Runs can only be compared if they draw the same numbers. A program's own seeds come later, and replace these.
AfterImport("random", lambda module: module.seed(_SEED))
AfterImport("numpy.random", _seed_numpy)
AfterImport("torch", lambda module: module.manual_seed(_SEED))
