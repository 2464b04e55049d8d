"""Run gradblame on public bugs in released libraries, or on libraries' own correct loops.

    python benchmarks/real_bugs/run.py bugs [NAME...]      is the first finding of the right kind, at the right line?
    python benchmarks/real_bugs/run.py confirm [NAME...]   does each bug show under plain Python?
    python benchmarks/real_bugs/run.py loops [NAME...]     does each loop train without an error or warning?
    python benchmarks/real_bugs/run.py replays [NAME...]   does `check` replay all of each loop, with no warning?

The libraries are installed under .envs/real_bugs, and the reports are saved there. Whether a report's advice is
right is for a reader to judge. Exits 1 on any miss.
"""

from __future__ import annotations

import argparse
import ast
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
STORE = HERE.parents[1] / ".envs/real_bugs"
TIME_LIMIT_S = 300

Json = dict[str, Any]


def installed(pin: str) -> Path:
    """Each release has a folder of its own, since two drivers may need two releases of one library."""
    folder = STORE / pin.replace("==", "-") / "site-packages"
    if not folder.exists():
        # Some old setup scripts import torch, which an isolated build doesn't have.
        options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-build-isolation"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", folder, pin], check=True)
    return folder


class Driver:
    """A script whose docstring ends in a paragraph of TOML; README.md has the keys."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.keys = tomllib.loads(ast.get_docstring(ast.parse(path.read_bytes())).rpartition("\n\n")[2])

    def python(self, folder: Path, *args: str, **variables: str) -> subprocess.CompletedProcess[str]:
        paths = [*map(installed, self.keys["pins"]), HERE, *filter(None, [os.environ.get("PYTHONPATH")])]
        variables |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, *args, Path(shutil.copy(self.path, folder / "train.py")).name]
        how = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": TIME_LIMIT_S}
        return subprocess.run(command, cwd=folder, env=os.environ | variables, **how)

    def report(self, folder: Path, command: str, *options: str) -> tuple[Json, list[Json]]:
        """The report with the exit status, and its errors and warnings."""
        done = self.python(folder, "-m", "gradblame", command, "--json", "report.json", *options)
        (STORE / "reports").mkdir(parents=True, exist_ok=True)
        (STORE / f"reports/{self.path.stem}.{command}.txt").write_text(
            done.stdout if command == "check" else done.stderr
        )
        report = json.loads((folder / "report.json").read_text())
        alarms = [finding for finding in report["findings"] if finding["severity"] != "note"]
        return report | {"status": done.returncode}, alarms

    def watch(self, folder: Path, *options: str) -> tuple[Json, list[Json]]:
        """The facts of the run, and its errors and warnings."""
        report, alarms = self.report(folder, "run", "--level", self.keys.get("level", "normal"), *options)
        return report["run"] | {"status": report["status"]}, alarms

    def is_at(self, place: Json, lines: list[str], folder: Path) -> bool:
        """Whether a place in a report lies in the statement on one of `lines`."""
        path = folder / place["file"]
        numbers = [int(number) for file, number in (line.split(":") for line in lines) if path.match(file)]
        statements = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.stmt)]

        def start(number: int) -> int:
            return max((node.lineno for node in statements if node.lineno <= number <= node.end_lineno), default=number)

        return start(place["line"]) in map(start, numbers)


def confirm(driver: Driver, folder: Path) -> str | None:
    done = driver.python(folder, CONFIRM="1")
    shows = driver.keys["error"] in done.stderr if "error" in driver.keys else "the bug shows" in done.stdout
    return None if shows else f"does not show: {done.stderr.strip()[-200:]}"


def bugs(driver: Driver, folder: Path) -> str | None:
    run, alarms = driver.watch(folder)
    if alarms and alarms[0]["blame"] is None and alarms[0]["rerun"]:
        run, alarms = driver.watch(folder, *alarms[0]["rerun"])
    if run["internal_errors"] or not alarms:
        return "an internal error" if run["internal_errors"] else "no finding"
    first, fault = alarms[0], driver.keys.get("fault", [])
    if first["kind"] not in driver.keys["kinds"]:
        return f"kind {first['kind']}"
    lines = enumerate(driver.path.read_text().splitlines(), 1)
    calls = [f"train.py:{number}" for number, line in lines if line.endswith("#: blame")]
    if not first["blame"] or not driver.is_at(first["blame"], calls + fault, folder):
        return f"line {first['blame']}"
    if fault and not any(driver.is_at(event, fault, folder) for event in first["events"]):
        return f"the story leaves out {' or '.join(fault)}"
    return None


def loops(driver: Driver, folder: Path) -> str | None:
    return _fault_in_loop(driver, *driver.watch(folder))


def replays(driver: Driver, folder: Path) -> str | None:
    """Rows of stop-gradients are no miss. Read them in the saved report."""
    report, alarms = driver.report(folder, "check")
    replayed = report["replayed"]
    # The exit status says nothing more here: it is 1 for a true warning, and 2 if something was not checked.
    if fault := _fault_in_loop(driver, report["run"] | {"status": 0}, alarms):
        return fault
    if replayed["not_checked"] or not replayed["steps"] or replayed["trusted_steps"] != replayed["steps"]:
        return f"replayed steps {replayed['trusted_steps']}; not checked: {replayed['not_checked']}"
    return None


def _fault_in_loop(driver: Driver, run: Json, alarms: list[Json]) -> str | None:
    if alarms := [alarm for alarm in alarms if alarm["kind"] not in driver.keys.get("also", ())]:
        return "; ".join(f"{alarm['severity']}[{alarm['kind']}]: {alarm['message']}" for alarm in alarms)
    if run["status"] or run["internal_errors"] or not run["steps"]:
        return f"exit status {run['status']}, {run['steps']} steps, internal errors: {run['internal_errors']}"
    return None


def main() -> int:
    checks = {"bugs": bugs, "confirm": confirm, "loops": loops, "replays": replays}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("names", nargs="*", metavar="NAME")
    args = parser.parse_args()
    pattern = "bugs/*.py" if args.check in ("bugs", "confirm") else "loops/*.py"
    paths = {path.stem: path for path in sorted(HERE.glob(pattern))}
    if unknown := [name for name in args.names if name not in paths]:
        parser.error(f"no driver is named {', '.join(unknown)}")

    misses = []
    for name in args.names or paths:
        with tempfile.TemporaryDirectory() as folder:
            misses.append(checks[args.check](Driver(paths[name]), Path(folder)))
        print(f"{name:<36}{misses[-1] or 'ok'}", flush=True)
    print(f"{args.check}: {misses.count(None)} of {len(misses)}")
    return int(any(misses))


if __name__ == "__main__":
    sys.exit(main())
