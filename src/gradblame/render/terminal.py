"""Findings and the closing summary, laid out for a terminal."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gradblame.render.excerpt import Line, excerpt_lines, margin_of
from gradblame.render.learning import bad_news, loss_sentences
from gradblame.render.text import counted, harmless, joined, width_of, wrap
from gradblame.report.model import OTHER_RANKS, PROCESSES, Finding, Report, Run, Unchecked
from gradblame.report.redaction import LEFT_OUT, redacted, without_arguments

WIDTH = 100
_STYLES = {"error": "1;31", "warning": "1;33", "note": "1;32", "help": "1;36", "margin": "1;34", "strong": "1"}
_MOST_LISTED = 8
# The words for each `Unchecked.what`, with `{}` for its names in brackets. One that isn't here is shown as it is.
_UNCHECKED = {
    "values": "NaN and Inf in tensors that gradblame can't read{}",
    "writes, cuts and values in other threads": "operations in other threads",
    "whether the weights move": "whether the weights moved",
    "custom Functions (see --level deep)": "the backward of custom autograd Functions{}, which needs --level deep",
    "custom Functions that can't be run again": "the backward of custom autograd Functions that can't be run twice{}",
    "custom Functions that call native code": "the backward of custom autograd Functions that call native code{}",
    OTHER_RANKS: "whether the weights are the same on the other ranks{}",
    PROCESSES: "processes that gradblame could not watch, or not to their end{}",
}


def format_finding(
    finding: Finding, *, width: int = WIDTH, program: Sequence[str] = (), colour: bool = False, launched: bool = False
) -> str:
    """The whole diagnostic, with no newline at its end."""
    lines = [
        *labelled(_title(finding), finding.message, width, finding.severity, "strong"),
        [(f"{'':{margin_of(finding)}}--> ", "margin"), (_whereabouts(finding, with_step=True), "")],
        *excerpt_lines(finding, width),
        *(line for text in finding.help for line in labelled("help", text, width, "help")),
        *(line for text in finding.notes for line in labelled("note", text, width, "note")),
    ]
    if rerun := rerun_help(finding, program, launched):
        # The command is never wrapped, so that it can be pasted.
        lines += [*labelled("help", rerun[0], width, "help"), [("      " + harmless(rerun[1]), "strong")]]
    return painted(lines, colour)


def format_summary(report: Report, *, notes: bool = False, colour: bool = False, width: int | None = None) -> str:
    """One line, as logs need it, and a list if there are several faults. Past `width`, each sentence starts a line."""
    title = f"gradblame ({_ranks(report.run.ranks)})" if report.run.ranks else "gradblame"
    first, *others = sentences = list(summary_sentences(report, notes))
    lines = [[(f"{title}:", "strong"), (" " + " ".join(sentences), "")]]
    if width is not None and width_of(painted(lines, False)) > width:
        lines = list(labelled(title, first, width, "strong"))
        lines += [[("      " + line, "")] for sentence in others for line in wrap(sentence, width - 6, width - 6)]
    if len(faults := report.faults) > 1:
        for finding in faults[:_MOST_LISTED]:
            lines.append([(f"  {_title(finding)}", finding.severity), (f" {_whereabouts(finding)}", "")])
        if len(faults) > _MOST_LISTED:
            lines.append([(f"  and {len(faults) - _MOST_LISTED} more", "")])
    return painted(lines, colour)


def summary_sentences(report: Report, notes: bool) -> Iterator[str]:
    """How the run went, and what was not checked. `notes` says that the notes were shown."""
    run, faults = report.run, report.faults
    news = None if faults else bad_news(report)
    losses = loss_sentences(report, says_guess="no better" in (news or ""))
    if faults:
        tally = Counter(finding.severity for finding in faults)
        found = joined([counted(tally[name], name) for name in ("error", "warning") if name in tally])
        where = f" ({_whereabouts(faults[0])})" if len(faults) == 1 else ""
        yield f"{found} in {counted(run.steps, 'step')}{where}."
        yield from losses
    elif news:
        yield from (news, *losses, "gradblame found no line to blame.", _thoroughness(run))
    elif run.passes or run.steps:
        passes = counted(run.passes, "backward pass", "backward passes")
        yield f"no faults found in {counted(run.steps, 'step')} ({passes})."
        yield from losses
        yield _thoroughness(run)
    else:
        yield "no backward pass was seen, so there was little to check."
    if run.weights and run.moved is not None and run.ended != "exception":
        yield f"{run.moved:,} of {counted(run.weights, 'trainable weight')} moved."
    if run.skipped_updates:
        yield f"GradScaler skipped {counted(run.skipped_updates, 'update')}."
    yield from map(unchecked_sentence, run.unchecked)
    if run.baselined:
        yield f"Not shown: {counted(run.baselined, 'finding')} in the baseline."
    if run.ended in ("halted", "steps"):
        yield "Halted at the first error or warning." if run.ended == "halted" else "Stopped by --steps."
    if quiet := len(report.findings) - len(faults):
        how = "" if notes else " (see --notes)" if run.program else " (see .findings)"
        yield f"{counted(quiet, 'note')}{how}."
    if run.internal_errors:
        yield f"gradblame had {counted(run.internal_errors, 'internal error')}, so it may have missed faults."
    if faults:
        yield f"More: gradblame explain {faults[0].kind}"


def rerun_help(finding: Finding, program: Sequence[str], launched: bool) -> tuple[str, str] | None:
    """A sentence, and what to type to watch again with `finding.rerun`. `launched` says that torchrun started us."""
    if not finding.rerun:
        return None
    # Without the arguments, because logs are shared too.
    words = without_arguments(program)
    purpose = "to learn more" if finding.blame else "to find the line"
    arguments = f", with your own arguments for `{LEFT_OUT}`" if LEFT_OUT in words else ""
    if program:
        command = f"{'torchrun ... -m ' if launched else ''}gradblame run {shlex.join([*finding.rerun, *words])}"
    else:
        pairs = zip(finding.rerun[::2], finding.rerun[1::2], strict=False)
        keywords = [f"{flag.lstrip('-')}=" + (value if value.isdigit() else f'"{value}"') for flag, value in pairs]
        command = f"with gradblame.watch({', '.join(keywords)}):"
    return f"{purpose}, run it again like this{arguments}:", command


def labelled(label: str, text: str, width: int, label_style: str = "", style: str = "") -> Iterator[Line]:
    """`label: text`, wrapped and indented."""
    first, *others = wrap(text, width - len(label) - 2, width - 6)
    yield [(label, label_style), (f": {first}", style)]
    yield from ([(f"      {line}", style)] for line in others)


def painted(lines: Iterable[Line], colour: bool) -> str:
    # Plain escape codes: a finding is printed inside the user's process, where `rich` may be their own module.
    return "\n".join(
        "".join(f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour and style else text for text, style in line).rstrip()
        for line in lines
    )


def _title(finding: Finding) -> str:
    return f"{finding.severity}[{finding.kind}]"


def _whereabouts(finding: Finding, with_step: bool = False) -> str:
    parts = [f"{harmless(finding.blame.file)}:{finding.blame.line}" if finding.blame else "line unknown"]
    if with_step and finding.step is not None:
        parts.append(f"step {finding.step}")
    if finding.count > 1:
        parts.append(counted(finding.count, "time"))
    if finding.ranks:
        parts.append(_ranks(finding.ranks))
    return ", ".join(parts)


def _thoroughness(run: Run) -> str:
    """How much "no faults found" is worth."""
    if run.watched_closely:
        steps = _ranges("step", run.watched_closely)
        detail = f"Checked {steps} in detail (in-place writes, detached tensors, NaNs and more)"
        if sum(span[-1] - span[0] + 1 for span in run.watched_closely if span) >= run.steps:
            return f"{detail}."
        return f"{detail}, and the others only briefly (level {run.level})."
    if run.level == "light":
        return "Level light only explains PyTorch's errors, and does not look for silent faults."
    return "No step could be checked in detail, so silent faults may have been missed."


def unchecked_sentence(part: Unchecked) -> str:
    # A report of the first release has the whole command lines of processes.
    names = [f"rank {name}" if part.what == OTHER_RANKS else name for name in redacted(part).names]
    if len(names) > 4:
        names = [*names[:3], f"{len(names) - 3:,} more"]
    listed = f" ({('; ' if part.what == PROCESSES else ', ').join(names)})" if names else ""
    what = _UNCHECKED[part.what].format(listed) if part.what in _UNCHECKED else part.what + listed
    return harmless(f"Not checked: {what}.")


def step_ranges(steps: Sequence[int]) -> str:
    return _ranges("step", [[step] for step in steps])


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
