"""A report as SARIF 2.1.0, which code-scanning services and editors show beside the source."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gradblame.render.terminal import format_summary, rerun_help
from gradblame.report.baseline import fingerprint
from gradblame.report.model import Event, Finding, Report, Run

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
Json = dict[str, Any]


def render_sarif(report: Report, lessons: Mapping[str, str], version: str, root: str) -> str:
    """`lessons` has the page of each kind that this release knows. File names are relative to the folder `root`."""
    kinds = list(dict.fromkeys(finding.kind for finding in report.findings))
    seen: Counter[str] = Counter()
    results = []
    for finding in report.findings:
        digest = hashlib.sha256(ascii(fingerprint(finding)).encode()).hexdigest()[:32]
        seen[digest] += 1
        identity = {
            "ruleIndex": kinds.index(finding.kind),
            "partialFingerprints": {"cause/v1": f"{digest}:{seen[digest]}"},
        }
        results.append(_result(finding, report.run, root) | identity)
    run = report.run
    summary = {"level": "note", "message": _message(format_summary(report, notes=True).partition("\n")[0])}
    log = {
        "tool": {"driver": {"name": "gradblame", "version": version, "rules": [_rule(k, lessons) for k in kinds]}},
        "invocations": [{"executionSuccessful": not run.internal_errors, "toolExecutionNotifications": [summary]}],
        "columnKind": "unicodeCodePoints",
        "results": results,
        "properties": {"level": run.level, "steps": run.steps, "ended": run.ended, "baselined": run.baselined},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [log]}, indent=1) + "\n"


def _rule(kind: str, lessons: Mapping[str, str]) -> Json:
    if kind not in lessons:
        return {"id": kind}
    lesson = lessons[kind]
    sentence = {"text": lesson.splitlines()[2]}
    return {
        "id": kind,
        "shortDescription": sentence,
        "fullDescription": sentence,
        "help": {"text": lesson, "markdown": lesson},
    }


def _result(finding: Finding, run: Run, root: str) -> Json:
    lines = [finding.message, *(f"help: {text}" for text in finding.help), *(f"note: {text}" for text in finding.notes)]
    if rerun := rerun_help(finding, run.program, run.launched):
        lines.append(f"help: {' '.join(rerun)}")
    result = {
        "ruleId": finding.kind,
        "level": finding.severity,
        "message": _message("\n".join(lines)),
        "locations": [_location(*_whereabouts(finding, run, root), root)],
        "occurrenceCount": max(finding.count, 1),
        "properties": {"names": finding.names, "step": finding.step, "ranks": finding.ranks},
    }
    if finding.events:
        story = [_step(event, order, root) for order, event in enumerate(finding.events, 1)]
        result["codeFlows"] = [{"threadFlows": [{"locations": story}]}]
    return result


def _whereabouts(finding: Finding, run: Run, root: str) -> tuple[str, Json]:
    """GitHub refuses the whole file if one result has no place, so an unknown line is replaced by the nearest one."""
    own = [event for event in finding.events if not event.in_library]
    if blamed := next((event for event in finding.events if event.blamed), None):
        return blamed.file, _region(blamed)
    if finding.blame:
        return finding.blame.file, {"startLine": max(finding.blame.line, 1)}
    if own:
        return own[-1].file, _region(own[-1])
    files = [word for word in run.program if word.endswith((".py", ".sh"))]
    for flag, module in pairwise(run.program):
        if flag == "-m":
            stem = module.replace(".", "/")
            files += [file for file in (f"{stem}.py", f"{stem}/__main__.py") if os.path.isfile(Path(root, file))]
    if finding.events and not files:
        return finding.events[-1].file, _region(finding.events[-1])
    # At worst the name of the module or command, which need not be a file's.
    files += [word for word in run.program if word not in ("-m", "--")]
    return next(filter(None, files), "unknown"), {"startLine": 1}


def _step(event: Event, order: int, root: str) -> Json:
    text = event.text if event.step is None else f"{event.text} (step {event.step})"
    return {
        "location": _location(event.file, _region(event), root) | {"message": _message(text)},
        "kinds": [event.role],
        "executionOrder": order,
        "importance": "essential" if event.blamed else "important",
    }


def _location(file: str, region: Json, root: str) -> Json:
    # GitHub shows no result in a file that is reached through a link.
    with suppress(OSError, RuntimeError, ValueError):
        file = str(Path(root, file).resolve(strict=True).relative_to(Path(root).resolve()))
    if os.path.isabs(file):
        artifact = {"uri": Path(file).as_uri()}
    else:
        artifact = {"uri": quote(file, errors="surrogateescape"), "uriBaseId": "%SRCROOT%"}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _region(event: Event) -> Json:
    region: Json = {"startLine": max(event.line, 1)}
    if event.code is not None and event.column is not None and 0 <= event.column < (event.end_column or 0):
        snippet = {"text": event.code[event.column : event.end_column]}
        region |= {"startColumn": event.column + 1, "endColumn": (event.end_column or 0) + 1, "snippet": snippet}
    return region


def _message(text: str) -> Json:
    """To SARIF, `[x](1)` is a link and `{0}` a placeholder, and both occur in code such as `layers[0](x)`."""
    text = re.sub(r"\[([^][]*)\](?=\()", r"\\[\1\\]", text)
    return {"text": text.replace("{", "{{").replace("}", "}}")}
