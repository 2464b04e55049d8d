"""`run_cases.py FOLDER NAME...`, under the stand-in: prints one result for each case, until the device fails."""

import gc
import json
import re
import sys
from pathlib import Path

import torch
from casebook import case_named
from scripts import run_script


def has_failed():
    try:
        return torch.zeros(1, device="cuda").item() != 0
    except RuntimeError:
        return True


def judged(case, folder):
    if not case.can_run:
        return "cannot run"
    fixed = run_script(folder / "fixed.py")
    if fixed.error:
        return "cannot run" if run_script(folder / "fixed.py", None).error else f"harmed: {fixed.error}"
    if fixed.alarms:
        return f"false alarm: {fixed.alarms[0].kind} at {fixed.alarms[0].blame}: {fixed.alarms[0].message}"
    if case.kind is None:
        return "right"
    outcome = run_script(folder / "broken.py", case.level)
    if outcome.alarms and outcome.alarms[0].blame is None and outcome.alarms[0].rerun and not has_failed():
        outcome = run_script(folder / "broken.py", case.level, focus=int(outcome.alarms[0].rerun[-1]))
    first = outcome.alarms[0] if outcome.alarms else None
    place = first and first.blame and case.statement(first.blame.file, first.blame.line)
    if first and first.kind == case.kind and place in case.labelled("blame"):
        return "right"
    if not has_failed() and not shows_the_fault(case, folder):
        return "cannot run"
    return f"{case.kind} expected; " + (f"{first.kind} at {first.blame}: {first.message}" if first else "missed")


def shows_the_fault(case, folder):
    """A device shares no memory with NumPy, and rounds and refuses differently."""
    plain, expected = run_script(folder / "broken.py", None), case.truth["error"]
    if expected or plain.error:
        return bool(expected) and expected in (plain.error or "")
    if case.kind == "hidden-write":
        return plain.stdout != run_script(folder / "fixed.py", None).stdout
    return case.kind != "non-finite" or bool(re.search(r"\b(nan|inf)\b", plain.stdout))


if __name__ == "__main__":
    for name in sys.argv[2:]:
        case = case_named(name)
        gc.collect()
        gc.freeze()
        try:
            result = judged(case, case.write(Path(sys.argv[1], name)))
        except BaseException as error:
            result = f"raised {error!r}"
        print("RESULT", json.dumps([name, result]), flush=True)
        if has_failed():
            break
