"""`pytest --gradblame`. Every pytest run loads this module, so it imports nothing until a flag asks."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gradblame")
    group.addoption("--gradblame", action="store_true", help="watch each test's gradients, and explain their faults")
    group.addoption("--gradblame-strict", action="store_true", help="also fail tests that have a silent fault")


def pytest_configure(config: pytest.Config) -> None:
    strict = config.getoption("gradblame_strict")
    if strict or config.getoption("gradblame"):
        from gradblame.frontends.pytest_watcher import Watcher

        config.pluginmanager.register(Watcher(strict), "gradblame-watcher")
