"""Seeds for a program that sets none. One that sets its own replaces these, and so runs as it always does."""

from __future__ import annotations

from _random import Random
from types import ModuleType

from gradblame.compat.imports import AfterImport

_SEED = 0


def seed_on_import() -> None:
    def seed_numpy(module: ModuleType) -> None:
        module.seed(_SEED)
        # Where `default_rng()` gets its entropy.
        module.bit_generator.randbits = Random(_SEED).getrandbits

    AfterImport("random", lambda module: module.seed(_SEED))
    AfterImport("numpy.random", seed_numpy)
    AfterImport("torch", lambda module: module.manual_seed(_SEED))


# This module is imported as each process of a recording starts, before the program's first line.
seed_on_import()
