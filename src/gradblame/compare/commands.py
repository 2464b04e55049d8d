"""`gradblame record` and `gradblame diff`: what is run, and what is written."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from gradblame.compare.comparison import RunComparison
from gradblame.compare.display import render_comparison
from gradblame.compare.files import RecordingError, read_recording, to_bytes
from gradblame.compare.revision import exported, with_proof
from gradblame.compare.running import record
from gradblame.compare.trainings import compare_jobs
from gradblame.launch.commands import check_runnable
from gradblame.launch.rerun.runner import Runner
from gradblame.render.printer import Printer
from gradblame.render.text import counted
from gradblame.report.codec import to_json
from gradblame.report.files import Destination
from gradblame.settings import Options, Permissions


def record_to(path: str, options: Options, permissions: Permissions) -> int:
    check_runnable(options.program)
    (destination,) = _destinations([path], options.program)
    assert destination is not None
    with Runner(permissions) as runner:
        recording = record(runner, options).recording
    data = to_bytes(recording)
    destination.write(data)
    first = recording.processes[0]
    ranks = f" on {first.world_size} ranks" if first.world_size > 1 else ""
    sooner = "; the program ended there" if len(first.steps) < recording.steps else ""
    size = f"{len(data) / 1e6:.1f} MB" if len(data) > 1e6 else f"{len(data) / 1e3:.0f} kB"
    what = f"{counted(len(first.steps), 'step')}{ranks}"
    if recording.later:
        others = [f"{len(each.processes[0].steps)} of {each.script}" for each in recording.later]
        what, sooner = ", and ".join([f"{what} of {recording.script}", *others]), ""
    Printer().line(f"gradblame: recorded {what} in {path} ({size}){sooner}.")
    return 0


def diff_files(old: str, new: str, json: str | None, html: str | None) -> RunComparison:
    destinations = _destinations([json, html], [old, new])
    return _saved(compare_jobs(read_recording(old), read_recording(new)), *destinations)


def diff_revision(
    revision: str, options: Options, permissions: Permissions, json: str | None, html: str | None
) -> RunComparison:
    check_runnable(options.program)
    destinations = _destinations([json, html], options.program)
    # The program's own output goes to stderr, so that stdout has only the comparison.
    with Runner(permissions) as runner:
        export = exported(runner, revision, options)
        Printer().line(f"gradblame: recording {revision}")
        try:
            old = record(runner, options, export.overlay, sys.stderr)
        except RecordingError as error:
            raise RecordingError(f"at {revision}, {error}") from None
        Printer().line("gradblame: recording the working tree")
        new = record(runner, options, stdout=sys.stderr)
    comparison = compare_jobs(old.recording, new.recording)
    is_cut_short, is_confined = new.recording.is_cut_short, not permissions.no_sandbox
    return _saved(with_proof(comparison, export, old.opened, new.opened, is_cut_short, is_confined), *destinations)


def _destinations(paths: Sequence[str | None], inputs: Sequence[str]) -> list[Destination | None]:
    """Checked before any work is done."""
    taken = {os.path.realpath(each) for each in inputs if os.path.isfile(each)}
    found = [None if path is None else Destination(path) for path in paths]
    for path, destination in zip(paths, found, strict=True):
        if destination is not None and not destination.is_stream:
            if destination.path in taken:
                raise RecordingError(f"cannot write {path}: it is named twice")
            taken.add(destination.path)
    return found


def _saved(comparison: RunComparison, json: Destination | None, html: Destination | None) -> RunComparison:
    if json:
        json.write(to_json(comparison.report()))
    if html:
        html.write(render_comparison(comparison))
    return comparison
