"""Run gradblame on public bugs in released libraries, or on libraries' own correct loops.

    python benchmarks/real_bugs/run.py bugs [NAME...]      is the first finding of the right kind, at the right line?
    python benchmarks/real_bugs/run.py repairs [NAME...]   does `fix` end each crash, with the library as a checkout?
    python benchmarks/real_bugs/run.py confirm [NAME...]   does each bug show under plain Python?
    python benchmarks/real_bugs/run.py loops [NAME...]     does each loop train without an error or warning?
    python benchmarks/real_bugs/run.py replays [NAME...]   does `check` replay all of each loop, with no warning?

The libraries are installed under .envs/real_bugs, and the reports are saved there. Whether a report's advice or
a repair is right is for a reader to judge. Exits 1 on any miss.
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
        command = [sys.executable, *args, "train.py"]
        how = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": TIME_LIMIT_S}
        return subprocess.run(command, cwd=folder, env=os.environ | variables, **how)

    def save(self, command: str, output: str) -> None:
        (STORE / "reports").mkdir(parents=True, exist_ok=True)
        (STORE / f"reports/{self.path.stem}.{command}.txt").write_text(output)

    def report(self, folder: Path, command: str, *options: str) -> tuple[Json, list[Json]]:
        """The report with the exit status, and its errors and warnings."""
        done = self.python(folder, "-m", "gradblame", command, "--json", "report.json", *options)
        self.save(command, done.stdout if command == "check" else done.stderr)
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
    lines = enumerate(driver.path.read_text().splitlines(), 1)
    calls = [f"train.py:{number}" for number, line in lines if line.endswith("#: blame")]
    fault = driver.keys.get("fault", [])
    if not alarms and not run["internal_errors"]:
        report, alarms = driver.report(folder, "check")
        run = report["run"]
        if not alarms and any(driver.is_at(row, calls + fault, folder) for row in report.get("stops", ())):
            return None
    if run["internal_errors"] or not alarms:
        return "an internal error" if run["internal_errors"] else "no finding"
    first = alarms[0]
    if first["kind"] not in driver.keys["kinds"]:
        return f"kind {first['kind']}"
    if not first["blame"] or not driver.is_at(first["blame"], calls + fault, folder):
        return f"line {first['blame']}"
    if fault and not any(driver.is_at(event, fault, folder) for event in first["events"]):
        return f"the story leaves out {' or '.join(fault)}"
    return None


def repairs(driver: Driver, folder: Path) -> str | None:
    # `fix` never edits an installed package.
    for fault in driver.keys.get("fault", []):
        for site in map(installed, driver.keys["pins"]):
            if any(site.rglob(fault.partition(":")[0])):
                shutil.copytree(site, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.dist-info"))
    done = driver.python(folder, "-m", "gradblame", "fix", "--write")
    driver.save("fix", done.stderr + done.stdout)
    return "not repaired" if driver.python(folder).returncode else None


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
    checks = {"bugs": bugs, "repairs": repairs, "confirm": confirm, "loops": loops, "replays": replays}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("names", nargs="*", metavar="NAME")
    args = parser.parse_args()
    pattern = "loops/*.py" if args.check in ("loops", "replays") else "bugs/*.py"
    paths = {path.stem: path for path in sorted(HERE.glob(pattern))}
    if unknown := [name for name in args.names if name not in paths]:
        parser.error(f"no driver is named {', '.join(unknown)}")

    misses = []
    for name in args.names or paths:
        driver = Driver(paths[name])
        if args.check == "repairs" and "error" not in driver.keys:
            continue
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(driver.path, Path(folder, "train.py"))
            misses.append(checks[args.check](driver, Path(folder)))
        print(f"{name:<40} {misses[-1] or 'ok'}", flush=True)
    print(f"{args.check}: {misses.count(None)} of {len(misses)}")
    return int(any(misses))


if __name__ == "__main__":
    sys.exit(main())
