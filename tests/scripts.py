"""Runs a training script in this process, watched or not, and leaves no state behind."""

from __future__ import annotations

import contextlib
import io
import runpy
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import torch
from support import gradblame, python

from gradblame.report.files import read_report
from gradblame.report.model import Finding, Report
from gradblame.session.session import Session, Stop
from gradblame.settings import load_options


@dataclass
class Outcome:
    stdout: str
    error: str | None
    random_state: bytes
    report: Report | None = None
    findings: list[Finding] = field(default_factory=list)
    stderr: str = ""

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != "note"]


@contextlib.contextmanager
def _as_fresh_process(folder: Path):
    imported = set(sys.modules)
    sys.path.insert(0, str(folder))
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    torch.manual_seed(0)
    try:
        with contextlib.chdir(folder), warnings.catch_warnings(action="ignore"), torch.enable_grad():
            yield
    finally:
        sys.dont_write_bytecode = writes_bytecode
        sys.path.remove(str(folder))
        own = {path.stem for path in folder.iterdir() if path.suffix == ".py" or any(path.glob("*.py"))}
        for name in [name for name in sys.modules.keys() - imported if name.partition(".")[0] in own]:
            del sys.modules[name]
        torch.autograd.set_detect_anomaly(False)
        torch.use_deterministic_algorithms(False)
        torch.set_default_dtype(torch.float32)


def run_script(path: Path, level: str | None = "normal", more=(), stop=Session.stop, **options) -> Outcome:
    """With no level, the script is not watched. `more` are further trackers, and `stop` gives the report."""
    stdout, error, report = io.StringIO(), None, None
    with _as_fresh_process(path.parent), contextlib.redirect_stdout(stdout):
        settings = level and load_options(level=level, script=str(path), program=(path.name,), **options)
        session = level and Session(settings, more=more)
        if session:
            session.start()
        try:
            runpy.run_path(str(path), run_name="__main__")
        except Stop:
            pass
        except Exception as raised:
            error = f"{type(raised).__name__}: {raised}"
            if session:
                session.explain(raised)
        finally:
            report = stop(session, session.stopped_by or ("exception" if error else "finished")) if session else None
    state = torch.get_rng_state().numpy().tobytes()
    return Outcome(stdout.getvalue(), error, state, report, report.findings if report else [])


def run_process(path: Path, level: str | None = "normal", focus: int | None = None) -> Outcome:
    """As `run_script`, for a script that starts processes. The random state is not compared."""
    saved = path.with_suffix(".json")
    options = ["--level", level, "--json", saved.name, *(["--focus", str(focus)] if focus else [])]
    how = {"env": {"GLOO_SOCKET_IFNAME": "lo"}}
    done = gradblame(path.parent, "run", *options, path.name, **how) if level else python(path.parent, path.name, **how)
    report = read_report(saved) if level else None
    error = f"exit status {done.returncode}" if done.returncode else None
    return Outcome(done.stdout, error, b"", report, report.findings if report else [], done.stderr)
