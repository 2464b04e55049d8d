"""Runs `fix` on cases and judges what it writes. `python tests/repair/scoring.py [NAME...]` prints the figure."""

from __future__ import annotations

import math
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parent.parent))

from casebook import Case, all_cases, first_spellings
from scripts import run_script

from gradblame.repair import patch
from gradblame.repair.drafts import Project
from gradblame.repair.search import Search
from gradblame.settings import Permissions, load_options
from gradblame.source.ownership import Ownership
from gradblame.trials.runner import TrialRunner

RIGHT, OTHER, DECLINED, PARTIAL, HARMFUL = "right", "another sound repair", "declined", "still at fault", "harmful"


def crashing_cases() -> list[Case]:
    cases = (case for case in first_spellings() if case.truth.get("symptom") == "crash")
    return [case for case in cases if case.can_run]


def score(case: Case, runner: TrialRunner, folder: Path) -> tuple[str, str]:
    """The grade, and the reason. The repaired script runs here, so the grade owes nothing to the trials."""
    script = case.write(folder) / "broken.py"
    options = load_options(script=str(script), program=(script.name,))
    search = Search(options, Project(Ownership(options.libraries, str(script)), str(folder)), runner)
    repairs = search.repairs()
    if not repairs:
        return DECLINED, "\n".join(f"{title}: {reason}" for title, reason in search.rejections.items())
    patch.write(repairs[0].project)
    diff = patch.diff(repairs[0].project, context=1).decode()
    repaired = run_script(script)
    if repaired.error:
        return HARMFUL, f"{diff}it fails: {repaired.error}"
    for flag in case.truth.get("other_flags", ()):
        with mock.patch.object(sys, "argv", [script.name, flag]):
            if error := run_script(script, level=None).error:
                return HARMFUL, f"{diff}it fails with {flag}: {error}"
    if repaired.alarms:
        return PARTIAL, diff + repaired.alarms[0].message
    got, wanted = _final_loss(repaired.stdout), _final_loss(run_script(folder / "fixed.py", level=None).stdout)
    for grade, losses in ((RIGHT, [wanted]), (OTHER, case.truth.get("other_losses", ()))):
        if any(math.isclose(got, loss, rel_tol=1e-5, abs_tol=2e-6) for loss in losses):
            return grade, diff
    return HARMFUL, f"{diff}the final loss is {got}, and should be {wanted}"


def _final_loss(stdout: str) -> float:
    return float(re.findall(r"^final (\S+)$", stdout, re.MULTILINE)[-1])


def main(names: list[str]) -> None:
    grades: Counter[str] = Counter()
    with TrialRunner(Permissions()) as runner:
        for case in [case for case in all_cases() if case.name in names] if names else crashing_cases():
            with tempfile.TemporaryDirectory() as folder:
                grade, reason = score(case, runner, Path(folder).resolve())
            grades[grade] += 1
            if names or grade != RIGHT:
                print(f"{case}: {grade}\n{reason}\n", flush=True)
    print(f"of {grades.total()}:", ", ".join(f"{count} {grade}" for grade, count in grades.most_common()))


if __name__ == "__main__":
    main(sys.argv[1:])
