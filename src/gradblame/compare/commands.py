"""`gradblame record` and `gradblame diff`: what is run, and what is written."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace

from gradblame.compare.comparison import RunComparison, compare
from gradblame.compare.display import render_comparison
from gradblame.compare.files import RecordingError, read_recording, to_bytes
from gradblame.compare.recording import Recording
from gradblame.compare.revision import at_revision
from gradblame.compare.running import record
from gradblame.launch import sandbox
from gradblame.launch.commands import check_runnable
from gradblame.render.printer import Printer
from gradblame.render.text import counted
from gradblame.report.codec import to_json
from gradblame.report.files import Destination, Form, destinations
from gradblame.report.redaction import redacted, values_given_to
from gradblame.report.versions import PYTHON, library_versions, own_version
from gradblame.settings import Options
from gradblame.source.ownership import Ownership


def record_to(path: str, options: Options) -> int:
    _check(options)
    destination = destinations({"recording": path}, options.program)["recording"]
    recording = record(options)
    data = to_bytes(redacted(_with_versions(recording), values_given_to(options.program)))
    destination.write(data)
    first = recording.processes[0]
    ranks = f" on {first.world_size} ranks" if first.world_size > 1 else ""
    sooner = "; the program ended there" if len(first.steps) < recording.steps else ""
    size = f"{len(data) / 1e6:.1f} MB" if len(data) > 1e6 else f"{len(data) / 1e3:.0f} kB"
    Printer().line(f"gradblame: recorded {counted(len(first.steps), 'step')}{ranks} in {path} ({size}){sooner}.")
    return 0


def diff_files(old: str, new: str, json: str | None, html: str | None) -> RunComparison:
    files = destinations({"json": json, "html": html}, [old, new])
    return _compared(read_recording(old), read_recording(new), files)


def diff_revision(revision: str, options: Options, json: str | None, html: str | None) -> RunComparison:
    _check(options)
    files = destinations({"json": json, "html": html}, options.program)
    # The program's own output goes to stderr, so that stdout has only the comparison.
    with at_revision(revision, options) as (old_options, overlay):
        Printer().line(f"gradblame: recording {revision}")
        try:
            old = record(old_options, overlay, sys.stderr)
        except RecordingError as error:
            raise RecordingError(f"at {revision}, {error}") from None
    Printer().line("gradblame: recording the working tree")
    return _compared(old, _with_versions(record(options, stdout=sys.stderr)), files)


def _check(options: Options) -> None:
    check_runnable(options.program)
    if weakness := sandbox.weakness():
        Printer().line(f"gradblame: {weakness}.")


def _with_versions(recording: Recording) -> Recording:
    files = {line.file for process in recording.processes for line in process.lines if line.in_library}
    versions = {"gradblame": own_version(), "torch": recording.processes[0].torch}
    # A command may bring a Python of its own.
    if recording.program[0] != "--":
        versions["python"] = PYTHON
    return replace(
        recording, versions=library_versions(map(Ownership().package_of, files)) | versions | recording.versions
    )


def _compared(old: Recording, new: Recording, files: Mapping[Form, Destination]) -> RunComparison:
    # Both, or a string that the first release saved would differ from the same string hidden.
    given = values_given_to([*old.program, *new.program])
    comparison = compare(redacted(old, given), redacted(new, given))
    if "json" in files:
        versions = {"torch": new.processes[0].torch, **new.versions, "gradblame": own_version()}
        files["json"].write(to_json(replace(comparison.report(), versions=versions)))
    if "html" in files:
        files["html"].write(render_comparison(comparison))
    return comparison
