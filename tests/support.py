"""Helpers that tests of several parts share."""

from __future__ import annotations

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

from gradblame.report.model import Event, Finding, Place, Role

SNAPSHOTS = Path(__file__).parent / "snapshots"
TIME_LIMIT_S = 240
Done = subprocess.CompletedProcess[str]


def environment(**more: str) -> dict[str, str]:
    """The tests' own, less whatever would change how output looks."""
    unwanted = ("COLUMNS", "NO_COLOR", "FORCE_COLOR", "PYTHONUNBUFFERED", "RANK", "WORLD_SIZE")
    return {key: value for key, value in os.environ.items() if key not in unwanted} | {"OMP_NUM_THREADS": "1"} | more


def python(folder: Path, *args: str, env: dict[str, str] | None = None, **how: Any) -> Done:
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "input": "", **how}
    command = [sys.executable, *args]
    return subprocess.run(command, cwd=folder, env=environment(**env or {}), text=True, timeout=TIME_LIMIT_S, **how)


def gradblame(folder: Path, *args: str, **how: Any) -> Done:
    return python(folder, "-m", "gradblame", *args, **how)


def write(path: Path, text: str) -> Path:
    """Save an indented block of source."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def assert_snapshot(name: str, text: str) -> None:
    """Compare with `snapshots/NAME.txt`. With UPDATE_SNAPSHOTS=1, write it instead; then read the diff."""
    path = SNAPSHOTS / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n", encoding="utf-8")
    assert text + "\n" == path.read_text(encoding="utf-8")


def event(role: Role, line: int, code: str, part: str, text: str, **more: Any) -> Event:
    """An event that underlines the last `part` in `code`."""
    start = code.rindex(part)
    given = {"file": "train.py", "step": 1, "column": start, "end_column": start + len(part), **more}
    return Event(role=role, line=line, text=text, code=code, **given)


def typo_finding() -> Finding:
    """A finding with a part of every sort, for tests that need no watch."""
    loss = "    day_loss = (gan_loss(verdict_true, 1.0) + gan_loss(verdict_made, 0.0)) / 2"
    return Finding(
        "stale-graph",
        "error",
        "`verdict_made` belongs to a graph that an earlier backward pass freed",
        blame=Place("train.py", 59),
        names=["verdict_made"],
        events=[
            event("made", 49, "    verdict_made = day_judge(made_day)", "day_judge(made_day)", "made here"),
            event("passed", 53, "    gen_loss.backward()", "gen_loss.backward()", "its graph was freed here"),
            event("used", 59, loss, "verdict_made", "used again here", blamed=True),
            event("failed", 60, "    day_loss.backward()", "day_loss.backward()", "fails here"),
        ],
        help=["line 58 assigns `verdict_mabe`, which is never read. Did you mean `verdict_made`?"],
        notes=["retain_graph=True won't help: `gen_opt.step()` (line 54) changed weights that this graph saved."],
        step=1,
    )
