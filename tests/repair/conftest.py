from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from casebook import case_named
from support import environment, write

from gradblame.repair.drafts import Project
from gradblame.repair.search import Budget, Search
from gradblame.settings import Options, Permissions
from gradblame.source.ownership import Ownership
from gradblame.trials.runner import TrialRunner


@pytest.fixture(scope="session")
def runner() -> Iterator[TrialRunner]:
    """One for all the tests, so that torch is imported once."""
    with TrialRunner(Permissions()) as runner:
        yield runner


@pytest.fixture
def diagnose(runner: TrialRunner, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Callable[..., Search]:
    """Runs a script, given as its source or as the name of a case, and returns the search for its repairs."""
    monkeypatch.setenv("OMP_NUM_THREADS", environment()["OMP_NUM_THREADS"])

    def start(script: str, budget: Budget | None = None, **options: Any) -> Search:
        path = tmp_path / "broken.py"
        if "\n" in script:
            write(path, script)
        else:
            case_named(script).write(tmp_path)
        project = Project(Ownership(options.get("libraries", ()), str(path)), str(tmp_path))
        return Search(Options(script=str(path), program=(path.name,), **options), project, runner, budget)

    return start
