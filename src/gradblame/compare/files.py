"""Recordings on disk: JSON in gzip, whose checksum shows any damage."""

from __future__ import annotations

import gzip
import json
import math
import os
import zlib
from collections import Counter
from collections.abc import Iterable
from io import BufferedReader
from typing import Any

from gradblame.compare.failures import RecordingError as RecordingError
from gradblame.compare.failures import failing_in_one_line
from gradblame.compare.recording import (
    FLAT_FREQUENCIES,
    GRID_FREQUENCIES,
    PROJECTIONS,
    VERSION,
    RecordedRank,
    Recording,
    Sketch,
    Step,
    Summary,
)
from gradblame.report.codec import ReportError, decoded, encoded

FORMAT = "gradblame recording"
# Of the JSON, and so also of the file.
MOST_BYTES = 256 * 1024 * 1024
# Python needs 64 bytes for the 3 of "[],", so the size alone would allow for gigabytes. A real recording reaches
# MOST_BYTES before any of these. For each: the characters that mark one, how many of them it takes, and the limit.
_MOST_PARTS = {
    "lists and objects": (b"[{", 1, 5_000_000),
    "items": (b",", 1, 24_000_000),
    "strings": (b'"', 2, 14_000_000),
}
# Of the file. It unpacks to at most 1,032 times as much.
_PIECE = 1 << 13
_GZIP = b"\x1f\x8b"
# Squares of such numbers can still be added up.
_LARGEST = 1e120
_MOST_AXES = 64


def to_bytes(recording: Recording) -> bytes:
    text = json.dumps({"format": FORMAT, "version": VERSION, **encoded(recording)}, separators=(",", ":")).encode()
    if excess := _excess(text, Counter()):
        raise RecordingError(f"the recording would be {excess}; record fewer --steps")
    return gzip.compress(text, 6, mtime=0)


def read_recording(path: str | os.PathLike[str]) -> Recording:
    with failing_in_one_line(f"read {path}"):
        try:
            with open(path, "rb") as file:
                return _checked(_parsed(file))
        except RecordingError as error:
            raise RecordingError(f"{path}: {error}") from None
        except zlib.error as error:
            raise RecordingError(f"{path}: the recording is damaged ({error}); record it again") from None
        except OSError as error:
            raise RecordingError(f"cannot read {path}: {error.strerror}") from None


def _excess(text: bytes, counts: Counter[str]) -> str:
    """Adds some more JSON to the counts, and names a limit that they are over."""
    counts["bytes"] += len(text)
    if counts["bytes"] > MOST_BYTES:
        return f"larger than the limit of {MOST_BYTES >> 20} MiB"
    for what, (marks, each, most) in _MOST_PARTS.items():
        counts[what] += sum(map(text.count, marks))
        if counts[what] > each * most:
            return f"over the limit of {most:,} {what}"
    return ""


def _unpacked(file: BufferedReader) -> bytearray:
    """In pieces, so that a file is refused as soon as it is over a limit."""
    _require(file.peek(2)[:2] == _GZIP, "not a recording; `gradblame record -o FILE PROGRAM` makes one")
    unpacker, text, counts = zlib.decompressobj(16 + zlib.MAX_WBITS), bytearray(), Counter[str]()
    packed_bytes = 0
    while not unpacker.eof:
        packed = file.read(_PIECE)
        _require(packed, "the recording is cut short; record it again")
        packed_bytes += len(packed)
        _require(packed_bytes <= MOST_BYTES, f"larger than the limit of {MOST_BYTES >> 20} MiB")
        piece = unpacker.decompress(packed)
        if excess := _excess(piece, counts):
            raise RecordingError(excess)
        text += piece
    _require(
        not (unpacker.unused_data or file.read(1)), "the recording is damaged (more follows its end); record it again"
    )
    return text


def _parsed(file: BufferedReader) -> Any:
    """None if it is not JSON."""
    try:
        return json.loads(_unpacked(file).decode(), parse_float=_number, parse_constant=_number)
    except RecordingError:
        raise
    except (ValueError, RecursionError):
        return None


def _checked(data: Any) -> Recording:
    if not isinstance(data, dict) or data.get("format") != FORMAT or type(data.get("version")) is not int:
        raise RecordingError("not a recording, or a damaged one; `gradblame record -o FILE PROGRAM` makes one")
    if data["version"] > VERSION:
        version = min(data["version"], 10**9)
        raise RecordingError(f"written by a newer gradblame (version {version}; this one reads {VERSION}), so upgrade")
    try:
        recording: Recording = decoded(Recording, data, "recording")
        for processes in (recording.processes, *(each.processes for each in recording.later)):
            ranks = [(process.rank, process.world_size) for process in processes]
            _require(ranks and ranks == [(rank, len(ranks)) for rank in range(len(ranks))], "a rank is missing")
            for process in processes:
                _check_process(process)
    except ReportError as error:
        reason = str(error).removeprefix("not a valid report: ")
        raise RecordingError(f"the recording is damaged ({reason}); record it again") from None
    return recording


def _number(text: str) -> float:
    if not abs(number := float(text)) < _LARGEST**2:
        raise ValueError(text)
    return number


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise RecordingError(otherwise)


def _check_positions(positions: Iterable[int | None], among: list[Any], what: str) -> None:
    _require(all(each is None or 0 <= each < len(among) for each in positions), f"it refers to a missing {what}")


def _check_process(process: RecordedRank) -> None:
    _require(process.steps, "it has no steps")
    _check_positions((line for stack in process.stacks for line in stack), process.lines, "line")
    for weight in process.weights:
        _check_positions([weight.made, weight.frozen, weight.hooked], process.stacks, "call")
        _require(len(weight.shape) <= _MOST_AXES and min(weight.shape, default=1) > 0, "a shape is impossible")
        _require(math.prod(weight.shape) < 2**63, "a shape is impossible")
        _check_sketches(weight.start)
    for step in process.steps:
        _check_step(step, process)


def _check_step(step: Step, process: RecordedRank) -> None:
    stacks: list[int | None] = [*step.passes, step.overflowed]
    _require(1 / _LARGEST < step.loss_scale < _LARGEST, "a loss scale is impossible")
    for value in step.values:
        stacks += [value.stack, value.layer_made, value.evaluated, *value.backward, value.hooked, value.checkpoint]
        stacks.append(value.module_called)
        _check_positions(value.inputs, step.values, "value")
        _check_positions(value.weights, process.weights, "weight")
        _check_summaries(value.summary, value.gradient)
    for change in step.changes:
        stacks += [*change.handled, *change.written, change.discarded, change.handled_early]
        _check_positions([change.weight], process.weights, "weight")
        _check_positions([change.updater], step.updaters, "optimizer")
        _check_sketches(change.gradient, change.raw_gradient, change.update, change.descent)
    for updater in step.updaters:
        stacks += [updater.stack, updater.made, updater.schedule_made, updater.schedule_stepped]
    _check_positions(stacks, process.stacks, "call")


def _check_sketches(*sketches: Sketch | None) -> None:
    for sketch in filter(None, sketches):
        is_whole = (len(sketch.flat), len(sketch.grid)) == (2 * len(FLAT_FREQUENCIES), 2 * len(GRID_FREQUENCIES))
        largest = max(map(abs, [sketch.norm, sketch.total, *sketch.flat, *sketch.grid]))
        _require(is_whole and sketch.norm >= 0 and largest < _LARGEST, "a sketch is impossible")


def _check_summaries(*summaries: Summary | None) -> None:
    for summary in filter(None, summaries):
        is_whole = (len(summary.moments), len(summary.samples), len(summary.ordered)) == (3, PROJECTIONS, PROJECTIONS)
        _require(is_whole and min(summary.calls, summary.count) > 0 <= min(summary.moments[1:]), "a sum is impossible")
