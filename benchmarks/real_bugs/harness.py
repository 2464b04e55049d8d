"""What the drivers share."""

import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Callable
from unittest.mock import MagicMock


def confirm(symptom: Callable[[], object]) -> None:
    """Look for a silent bug's symptom, in a plain run only, so that looking can't tip the watch off."""
    if os.environ.get("CONFIRM") and symptom():
        print("the bug shows")


def stand_in(*names: str) -> None:
    """Let a library import these modules, which it doesn't use on the driver's path, without installing them."""

    class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
        def find_spec(self, name, path=None, target=None):
            if any(f"{name}.".startswith(f"{absent}.") for absent in names):
                return importlib.util.spec_from_loader(name, self, is_package=True)
            return None

        def exec_module(self, module):
            module.__getattr__ = MagicMock().__getattr__

    sys.meta_path.insert(0, Finder())
