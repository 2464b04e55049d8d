"""Findings and the closing summary, laid out for a terminal."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gradblame.render.excerpt import Line, excerpt_lines, margin_of
from gradblame.render.text import counted, harmless, joined, wrap
from gradblame.report.model import Finding, Report, Run, Unchecked
from gradblame.report.redaction import LEFT_OUT, redacted, without_arguments

WIDTH = 100
_STYLES = {"error": "1;31", "warning": "1;33", "note": "1;32", "help": "1;36", "margin": "1;34", "strong": "1"}
_MOST_LISTED = 8


def format_finding(
    finding: Finding, *, width: int = WIDTH, program: Sequence[str] = (), colour: bool = False, launched: bool = False
) -> str:
    """The whole diagnostic, with no newline at its end."""
    lines = [
        *_headline(finding, width),
        [(f"{'':{margin_of(finding)}}--> ", "margin"), (_whereabouts(finding, with_step=True), "")],
        *excerpt_lines(finding, width),
        *(line for text in finding.help for line in _remark("help", text, width)),
        *(line for text in finding.notes for line in _remark("note", text, width)),
        *_rerun(finding, program, launched),
    ]
    return _painted(lines, colour)


def format_summary(report: Report, *, notes: bool = False, colour: bool = False) -> str:
    """How the run went: one line, unless there are several faults to list. `notes` says that they were shown."""
    run = report.run
    faults = [finding for finding in report.findings if finding.severity != "note"]
    if faults:
        tally = Counter(finding.severity for finding in faults)
        found = joined([counted(tally[name], name) for name in ("error", "warning") if name in tally])
        where = f" ({_whereabouts(faults[0])})" if len(faults) == 1 else ""
        sentences = [f"{found} in {counted(run.steps, 'step')}{where}."]
    else:
        sentences = [_all_clear(run)]
    sentences += _coverage(run)
    if run.ended in ("halted", "steps"):
        sentences.append("Halted at the first." if run.ended == "halted" else "Stopped by --steps.")
    if quiet := len(report.findings) - len(faults):
        how = "" if notes else " (see --notes)" if run.program else " (see .findings)"
        sentences.append(f"{counted(quiet, 'note')}{how}.")
    if run.internal_errors:
        sentences.append(f"{counted(run.internal_errors, 'internal error')}, so faults may have been missed.")
    if faults:
        sentences.append(f"More: gradblame explain {faults[0].kind}")
    title = f"gradblame ({_ranks(run.ranks)}):" if run.ranks else "gradblame:"
    lines = [[(title, "strong"), (" " + " ".join(sentences), "")]]
    if len(faults) > 1:
        for finding in faults[:_MOST_LISTED]:
            lines.append([(f"  {_title(finding)}", finding.severity), (f" {_whereabouts(finding)}", "")])
        if len(faults) > _MOST_LISTED:
            lines.append([(f"  and {len(faults) - _MOST_LISTED} more", "")])
    return _painted(lines, colour)


def rerun_advice(finding: Finding, program: Sequence[str]) -> str:
    """The sentence that comes before `rerun_command`."""
    purpose = "to learn more" if finding.blame else "to find the line"
    arguments = f", with your own arguments for `{LEFT_OUT}`" if LEFT_OUT in without_arguments(program) else ""
    return f"{purpose}, run it again like this{arguments}:"


def rerun_command(rerun: Sequence[str], program: Sequence[str], launched: bool = False) -> str:
    """What to type to watch again with the options `rerun`. `launched` says that torchrun started the program."""
    if program:
        # Logs are shared too.
        words = [*rerun, *without_arguments(program)]
        return f"{'torchrun ... -m ' if launched else ''}gradblame run {shlex.join(words)}"
    pairs = zip(rerun[::2], rerun[1::2], strict=False)
    arguments = [f"{flag.lstrip('-')}=" + (value if value.isdigit() else f'"{value}"') for flag, value in pairs]
    return f"with gradblame.watch({', '.join(arguments)}):"


def _painted(lines: Iterable[Line], colour: bool) -> str:
    # Plain escape codes: a finding is printed inside the user's process, where `rich` may be their own module.
    return "\n".join(
        "".join(f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour and style else text for text, style in line).rstrip()
        for line in lines
    )


def _title(finding: Finding) -> str:
    return f"{finding.severity}[{finding.kind}]"


def _headline(finding: Finding, width: int) -> Iterator[Line]:
    first, *others = wrap(finding.message, width - len(_title(finding)) - 2, width - 6)
    yield [(_title(finding), finding.severity), (f": {first}", "strong")]
    yield from ([(f"      {text}", "strong")] for text in others)


def _whereabouts(finding: Finding, with_step: bool = False) -> str:
    parts = [f"{harmless(finding.blame.file)}:{finding.blame.line}" if finding.blame else "line unknown"]
    if with_step and finding.step is not None:
        parts.append(f"step {finding.step}")
    if finding.count > 1:
        parts.append(counted(finding.count, "time"))
    if finding.ranks:
        parts.append(_ranks(finding.ranks))
    return ", ".join(parts)


def _remark(word: str, text: str, width: int) -> Iterator[Line]:
    first, *others = wrap(text, width - 6, width - 6)
    yield [(f"{word}:", word), (f" {first}", "")]
    yield from ([(f"      {text}", "")] for text in others)


def _rerun(finding: Finding, program: Sequence[str], launched: bool) -> Iterator[Line]:
    if finding.rerun:
        yield [("help:", "help"), (f" {rerun_advice(finding, program)}", "")]
        # Never wrapped, so that it can be pasted.
        yield [("      " + harmless(rerun_command(finding.rerun, program, launched)), "strong")]


def _all_clear(run: Run) -> str:
    if not run.passes and not run.steps:
        return "no backward pass was seen, so there was little to check."
    passes = counted(run.passes, "backward pass", "backward passes")
    checked = f"no faults found. Checked {passes} in {counted(run.steps, 'step')}"
    if not run.watched_closely:
        return f"{checked}, but not writes, cuts or values (level {run.level})."
    return f"{checked}, and writes, cuts and values in {_ranges('step', run.watched_closely)}."


def _coverage(run: Run) -> Iterator[str]:
    """What an all-clear would otherwise seem to include."""
    if run.weights and run.moved is not None and run.ended != "exception":
        yield f"{run.moved:,} of {counted(run.weights, 'trainable weight')} moved."
    if run.skipped_updates:
        yield f"GradScaler skipped {counted(run.skipped_updates, 'update')}."
    if run.unchecked:
        yield f"Not checked: {'; '.join(map(_unchecked, run.unchecked))}."
    if run.baselined:
        yield f"{counted(run.baselined, 'finding')} in the baseline."


def _unchecked(part: Unchecked) -> str:
    # A report of the first release has the command lines of processes.
    names = redacted(part).names
    if len(names) > 4:
        names = [*names[:3], f"{len(names) - 3:,} more"]
    return harmless(f"{part.what} ({', '.join(names)})" if names else part.what)


def _ranks(ranks: Sequence[int]) -> str:
    return _ranges("rank", [[rank] for rank in sorted(ranks)])


def _ranges(noun: str, ranges: Sequence[Sequence[int]]) -> str:
    """`steps 1-50, 100 and 200`, from [first, last] pairs in order."""
    merged: list[list[int]] = []
    for first, last in ((pair[0], pair[-1]) for pair in ranges if pair):
        if merged and first <= merged[-1][1] + 1:
            merged[-1][1] = max(last, merged[-1][1])
        else:
            merged.append([first, last])
    items = [str(first) if first == last else f"{first}-{last}" for first, last in merged]
    if len(items) > 5:
        items[3:-1] = ["..."]
    return f"{noun}{'' if len(merged) == 1 and merged[0][0] == merged[0][1] else 's'} {joined(items)}"
