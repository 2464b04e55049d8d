"""`gradblame record` and `gradblame diff`: what is run, and what is written."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace

from gradblame.compare.comparison import RunComparison, compare
from gradblame.compare.display import render_comparison
from gradblame.compare.failures import RecordingError, failing_in_one_line
from gradblame.compare.files import read_recording, to_bytes
from gradblame.compare.recording import RecordedRank, Recording
from gradblame.compare.revision import exported, with_proof
from gradblame.compare.running import record
from gradblame.launch.commands import check_runnable
from gradblame.launch.rerun.runner import Runner
from gradblame.render.printer import Printer
from gradblame.render.text import counted
from gradblame.report.codec import to_json
from gradblame.report.files import Destination, Form, destinations
from gradblame.report.redaction import redacted, values_given_to
from gradblame.report.versions import own_version
from gradblame.settings import Options, Permissions


@failing_in_one_line("record")
def record_to(path: str, options: Options, permissions: Permissions) -> int:
    check_runnable(options.program)
    destination = destinations({"recording": path}, options.program)["recording"]
    with Runner(permissions) as runner:
        recording, rerun = record(runner, options)
    data = to_bytes(redacted(recording, values_given_to(options.program)))
    destination.write(data)
    first = recording.processes[0]
    steps = _steps_in(first)
    ranks = f" on {first.world_size} ranks" if first.world_size > 1 else ""
    sooner = "; the program ended there" if steps < recording.steps and rerun.status is not None else ""
    size = f"{len(data) / 1e6:.1f} MB" if len(data) > 1e6 else f"{len(data) / 1e3:.0f} kB"
    start = f" from step {options.first_step}" if options.first_step > 1 else ""
    what = f"{counted(steps, 'step')}{start}{ranks}"
    if recording.later:
        others = [f"{_steps_in(each.processes[0])} of {each.script}" for each in recording.later]
        what, sooner = ", and ".join([f"{what} of {recording.script}", *others]), ""
    Printer().line(f"gradblame: recorded {what} in {path} ({size}){sooner}.")
    return 0


def _steps_in(process: RecordedRank) -> int:
    return (process.steps[-1].number or 1) - process.first_step + 1


@failing_in_one_line("compare")
def diff_files(old: str, new: str, json: str | None, html: str | None) -> RunComparison:
    files = destinations({"json": json, "html": html}, [old, new])
    recordings = read_recording(old), read_recording(new)
    return _saved(_compared(*recordings), recordings[1], files)


@failing_in_one_line("compare")
def diff_revision(
    revision: str, options: Options, permissions: Permissions, json: str | None, html: str | None
) -> RunComparison:
    check_runnable(options.program)
    files = destinations({"json": json, "html": html}, options.program)
    # The program's own output goes to stderr, so that stdout has only the comparison.
    with Runner(permissions) as runner:
        export = exported(runner, revision, options)
        Printer().line(f"gradblame: recording {revision}")
        try:
            old, old_run = record(runner, options, export.overlay, sys.stderr)
        except RecordingError as error:
            raise RecordingError(f"at {revision}, {error}") from None
        Printer().line("gradblame: recording the working tree")
        new, new_run = record(runner, options, stdout=sys.stderr)
    facts = old_run.opened, new_run.opened, new.is_cut_short, not permissions.no_sandbox
    return _saved(with_proof(_compared(old, new), export, *facts), new, files)


def _compared(old: Recording, new: Recording) -> RunComparison:
    # Both are redacted. The first release saved strings, which would differ from the same strings hidden.
    given = values_given_to([*old.program, *new.program])
    return compare(redacted(old, given), redacted(new, given))


def _saved(comparison: RunComparison, new: Recording, files: Mapping[Form, Destination]) -> RunComparison:
    if "json" in files:
        versions = {"torch": new.processes[0].torch, **new.versions, "gradblame": own_version()}
        files["json"].write(to_json(replace(comparison.report(), versions=versions)))
    if "html" in files:
        files["html"].write(render_comparison(comparison))
    return comparison
