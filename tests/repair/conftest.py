from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from support import environment, write

from gradblame.repair.bench import Bench
from gradblame.repair.drafts import Project
from gradblame.repair.search import Budget, Search
from gradblame.settings import Options
from gradblame.source.ownership import Ownership

CASES = Path(__file__).parent.parent / "cases"


@pytest.fixture(scope="session")
def bench() -> Iterator[Bench]:
    """One for all the tests, so that torch is imported once."""
    with Bench() as bench:
        yield bench


@pytest.fixture
def diagnose(bench: Bench, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Callable[..., Search]:
    """Runs a script, given as its source or as the name of a case, and returns the search for its repairs."""
    monkeypatch.setenv("OMP_NUM_THREADS", environment()["OMP_NUM_THREADS"])

    def start(script: str, budget: Budget | None = None, **options: Any) -> Search:
        path = tmp_path / "broken.py"
        if "\n" in script:
            write(path, script)
        else:
            shutil.copytree(CASES / script, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
        project = Project(Ownership(options.get("libraries", ()), str(path)), str(tmp_path))
        return Search(Options(script=str(path), program=(path.name,), **options), project, bench, budget)

    return start
