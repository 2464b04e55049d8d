"""Plant one-line faults in libraries' training code, and score `run`, `check`, `fix` and `diff` on them.

    python benchmarks/planted/run.py [--seed N] [--faults N] [--aside] [NAME...]

Each report is saved under .envs/planted, to be read. README.md has the method.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from faults import VISIBLE, Fault, Faults

HERE = Path(__file__).resolve().parent
REAL_BUGS = HERE.parent / "real_bugs"
sys.path.append(str(HERE.parent))
from real_bugs.run import Driver, installed  # noqa: E402

STORE = HERE.parents[1] / ".envs/planted"
# The loops of real_bugs/, each with the package in which its faults are planted.
TUNED = {
    "geometric": "torch_geometric",
    "ignite": "ignite",
    "long-sac": "stable_baselines3",
    "lr-finder": "torch_lr_finder",
    "metric-learning": "pytorch_metric_learning",
    "opacus": "opacus",
    "poutyne": "poutyne",
    "snntorch": "snntorch",
    "tabnet": "pytorch_tabnet",
    "torchtuples": "torchtuples",
}
ASIDE = {
    "kornia": "kornia",
    "long-torchgan": "torchgan",
    "pfn-extras": "pytorch_pfn_extras",
    "pyro": "pyro",
    "skorch": "skorch",
}
AUTOGRAD_ERROR = re.compile(r"a second time|in-?place|does not require grad|requires grad|not have been used in")
STEPS, TIME_LIMIT_S = "12", 400
# A fault counts if it changes a gradient or an update by the first share. A repair must come within the second.
MATTERS, RESTORED = 0.01, 1e-3

Json = dict[str, Any]
Score = tuple[str, bool]


def distance(old: Json, new: Json) -> float:
    """The largest relative difference of a gradient or an update."""
    pairs = [pair for key in ("gradients", "updates") for pair in zip_longest(old[key], new[key])]
    if new["error"] or any(a is None or b is None or a.shape != b.shape for a, b in pairs):
        return np.inf
    return max(np.nan_to_num(np.linalg.norm(a - b) / (np.linalg.norm(a) + 1e-30), nan=np.inf) for a, b in pairs)


class Project:
    """A loop, with a copy of its library: beside it, as in a checkout, or in a site-packages of its own."""

    def __init__(self, name: str, folder: Path, is_checkout: bool) -> None:
        driver, package = Driver(REAL_BUGS / f"loops/{name}.py"), (TUNED | ASIDE)[name]
        pins = [installed(pin) for pin in driver.keys["pins"]]
        self.folder, self.is_checkout, self.transcript = folder / "project", is_checkout, ""
        self.library = (self.folder if is_checkout else folder / "site-packages") / package
        self.folder.mkdir()
        original = pins[0] / package
        shutil.copytree(original, self.library)
        shutil.copy(driver.path, self.folder / "train.py")
        paths = os.pathsep.join(map(str, [self.library.parent, *pins, REAL_BUGS]))
        self._variables = {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}

    def python(self, *args: str) -> None:
        how = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": TIME_LIMIT_S}
        done = subprocess.run([sys.executable, *args], cwd=self.folder, env=os.environ | self._variables, **how)
        if args[:2] == ("-m", "gradblame"):
            self.transcript += f"\n$ {' '.join(args[1:])}\n{done.stdout[-1500:]}\n{done.stderr[-6000:]}"

    def probe(self, mode: str = "gradients") -> Json:
        saved = self.folder.parent / "probe.pickle"
        saved.unlink(missing_ok=True)
        self.python(str(HERE / "probe.py"), mode, str(saved), str(self.library))
        return pickle.loads(saved.read_bytes())

    def report(self, command: str, *args: str) -> Json:
        saved = self.folder.parent / "report.json"
        saved.unlink(missing_ok=True)
        self.python("-m", "gradblame", command, "--json", str(saved), *args)
        return json.loads(saved.read_text()) if saved.exists() else {"findings": []}

    def record(self, name: str) -> None:
        self.python("-m", "gradblame", "record", "-o", name, "train.py")

    def sources(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in (*self.library.rglob("*.py"), self.folder / "train.py")}

    def is_at(self, place: Json | None, fault: Fault) -> bool:
        return bool(place) and (self.folder / place["file"]).resolve() == fault.file and place["line"] in fault.lines


class Trials:
    def __init__(self, project: Project) -> None:
        self.project, self.sources = project, project.sources()
        self.original, self.lines = project.probe(), project.probe("lines")
        if self.original["error"] or distance(self.original, self.lines) > RESTORED:
            raise RuntimeError(f"the loop fails or does not repeat itself: {self.original['error']}")
        self._known: set[str] = set()
        self._known = {each["message"] for each in self._alarms(project.report("run", "--steps", STEPS, "train.py"))}
        project.record("old.rec")

    def drawn(self, generator: random.Random) -> Iterator[Fault]:
        """One of each type in turn, since most possible faults are cuts."""
        by_type = defaultdict(list)
        for file in sorted({file for file, _ in self.lines["ran"] if file.endswith(".py")}):
            for fault in Faults(Path(file), self.lines["ran"], self.lines["flows"]):
                by_type[fault.type].append(fault)
        shuffled = [generator.sample(each, len(each)) for each in by_type.values()]
        return filter(None, chain(*zip_longest(*generator.sample(shuffled, len(shuffled)))))

    def scores(self, fault: Fault) -> list[Score]:
        """Empty if the fault changes nothing, or ends in an error that is not autograd's."""
        fault.file.write_bytes(planted := fault.applied_to(self.sources[fault.file]))
        rows = [planted.split(b"\n")[span[0] - 1].decode().strip() for span, _ in fault.edits]
        self.project.transcript = f"{fault.type} at {fault.file}:{fault.edits[0][0][0]}: {' ... '.join(rows)}\n"
        try:
            seen = self.project.probe()
            if seen["error"]:
                return list(self._crash(fault)) if AUTOGRAD_ERROR.search(seen["error"]) else []
            return list(self._silent(fault)) if distance(self.original, seen) > MATTERS else []
        finally:
            for path, text in self.project.sources().items():
                if text != self.sources[path]:
                    path.write_bytes(self.sources[path])

    def _alarms(self, report: Json) -> list[Json]:
        return [f for f in report["findings"] if f["severity"] != "note" and f["message"] not in self._known]

    def _is_placed(self, report: Json, fault: Fault) -> bool:
        """In an installed library the user's call takes the blame, so it is enough that the line is shown."""
        for first in self._alarms(report)[:1]:
            places = [first["blame"]] if self.project.is_checkout else first["events"]
            return not fault.lines or any(self.project.is_at(place, fault) for place in places)
        return False

    def _run(self) -> Json:
        report = self.project.report("run", "--steps", STEPS, "train.py")
        for first in self._alarms(report)[:1]:
            if first["blame"] is None and first["rerun"]:
                return self.project.report("run", "--steps", STEPS, *first["rerun"], "train.py")
        return report

    def _crash(self, fault: Fault) -> Iterator[Score]:
        project = self.project
        yield "crash: the line, by run", self._is_placed(self._run(), fault)
        frames = re.findall(r'File "(.*)", line (\d+)', project.probe("anomaly").get("trace", ""))
        inner = [{"file": file, "line": int(line)} for file, line in frames if file.startswith(str(project.library))]
        yield "crash: the line, by anomaly mode", any(project.is_at(place, fault) for place in inner[-1:])
        if project.is_checkout:
            before = project.sources()
            project.python("-m", "gradblame", "fix", "--write", "train.py")
            is_edited = project.sources() != before
            is_restored = is_edited and distance(self.original, project.probe()) < RESTORED
            yield "crash in a checkout: fix restores the gradients", is_restored
            yield "crash in a checkout: fix writes nothing else", is_restored or not is_edited

    def _silent(self, fault: Fault) -> Iterator[Score]:
        project = self.project
        is_found = self._is_placed(self._run(), fault)
        if fault.type in VISIBLE:
            if not is_found:
                report = project.report("check", "train.py")
                is_row = any(project.is_at(row, fault) for row in report.get("stops", ()))
                is_found = is_row or self._is_placed(report, fault)
            yield "silent cut, cache or misplaced call: by run or check", is_found
        if not is_found:
            project.record("new.rec")
            yield "missed by both: by diff", self._is_placed(project.report("diff", "old.rec", "new.rec"), fault)


def try_library(name: str, is_checkout: bool, seed: int, count: int) -> list[Score]:
    found: list[list[Score]] = []
    title = f"{name}-{'checkout' if is_checkout else 'installed'}"
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Project(name, Path(folder).resolve(), is_checkout))
        for _, fault in zip(range(3 * count), trials.drawn(random.Random(f"{seed} {title}")), strict=False):
            if len(found) < count and (scores := trials.scores(fault)):
                found.append(scores)
                saved = STORE / f"{seed}-{title}-{len(found)}.txt"
                saved.write_text(trials.project.transcript)
                misses = [what for what, is_right in scores if not is_right and "anomaly" not in what]
                print(f"{saved.stem:36}{fault.type:13}{'; '.join(misses) or 'ok'}", flush=True)
    return list(chain(*found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=4, help="for each library, in each of its two forms")
    parser.add_argument("--aside", action="store_true", help="the libraries that gradblame is not tuned on")
    args = parser.parse_args()
    names = args.names or list(ASIDE if args.aside else TUNED)
    if unknown := set(names) - (TUNED | ASIDE).keys():
        parser.error(f"no library is named {', '.join(sorted(unknown))}")
    STORE.mkdir(parents=True, exist_ok=True)
    for name in names:
        for pin in Driver(REAL_BUGS / f"loops/{name}.py").keys["pins"]:
            installed(pin)
    totals = defaultdict(list)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [
            pool.submit(try_library, name, form, args.seed, args.faults) for name in names for form in (True, False)
        ]
        for what, is_right in chain(*(job.result() for job in jobs)):
            totals[what].append(is_right)
    for what, results in sorted(totals.items()):
        print(f"{what}: {sum(results)} of {len(results)}")


if __name__ == "__main__":
    main()
