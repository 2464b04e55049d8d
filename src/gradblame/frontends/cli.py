"""The command line.

Each command only parses, and returns its work as a function. That work then runs outside click, which would otherwise
catch the program's Ctrl-C, and whose context a program that uses click itself would see. A command imports what it
needs only when it is called, so that the others start quickly.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import click

from gradblame.frontends.arguments import DiffCommand, ProgramCommand, RerunCommand, options_for, positive
from gradblame.launch.commands import check_runnable
from gradblame.launch.outputs import Outputs
from gradblame.launch.program import INTERRUPTED, ProgramError, leave
from gradblame.render.modules import format_modules
from gradblame.render.printer import Printer, screen_width, summary_for, wants_colour
from gradblame.render.replayed import format_replayed
from gradblame.render.terminal import format_finding
from gradblame.report.codec import ReportError
from gradblame.report.files import read_report
from gradblame.report.kinds import KINDS
from gradblame.report.model import LEVELS, Report
from gradblame.session.merging import combine
from gradblame.settings import Permissions, SettingsError, not_one_of

if TYPE_CHECKING:
    from gradblame.compare.comparison import RunComparison

# What a command returns: its work, which gives the exit status.
Work = Callable[[], int]
_WRONG_CALL = 2
_level = click.option(
    "--level",
    type=click.Choice(LEVELS),
    help="light only explains PyTorch's errors. normal (the default) also looks for silent faults, in detail in the "
    "first steps and now and then. deep checks every step in detail.",
)
_focus = click.option("--focus", type=positive, metavar="STEP", help="Also check the steps around STEP in detail.")
_steps = click.option("--steps", type=positive, metavar="N", help="Stop the program after N training steps.")
_recorded_steps = click.option("--steps", type=positive, metavar="N", help="Record N steps.  [default: 3]")
_notes = click.option("--notes", is_flag=True, help="Also show notes: findings that may be intended.")
_table = click.option("--table", is_flag=True, help="Show each module's learning rate, gradient and update size.")
_html = click.option("--html", metavar="PATH", help="Write an HTML page with the findings, their graphs and plots.")
_sarif = click.option("--sarif", metavar="PATH", help="Write the findings as SARIF, for code scanning.")


def main() -> NoReturn:
    if inherited := sys.modules.get("gradblame.launch.startup"):
        inherited.withdraw()
    try:
        work = _commands.main(prog_name="gradblame", standalone_mode=False)
        status = work() if callable(work) else work
    except click.ClickException as error:
        error.show()
        status = _WRONG_CALL
    except (ProgramError, ReportError, SettingsError) as error:
        Printer().line("gradblame: " + str(error).replace("\n", "\\n"))
        status = _WRONG_CALL
    except (KeyboardInterrupt, click.Abort):
        status = INTERRUPTED
    leave(status)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gradblame", message="%(prog)s %(version)s")
def _commands() -> None:
    """git blame for PyTorch gradients: which tensor, which lines, which repair.

    Start with: gradblame run train.py
    """


@_commands.command(cls=ProgramCommand)
@_level
@_focus
@_steps
@click.option("--halt", is_flag=True, help="Stop at the first error or warning, and exit 1.")
@click.option("--pdb", is_flag=True, help="Open the debugger at the first error or warning.")
@click.option("--strict", is_flag=True, help="Exit 1 if there is an error or warning, or a process was not watched.")
@click.option("--baseline", metavar="REPORT.json", help="Accept the findings in this saved report; show only new ones.")
@_notes
@_table
@click.option("--json", metavar="PATH", help="Write the report as JSON, even after a crash. Use - for stdout.")
@_html
@_sarif
def run(table: bool, baseline: str | None, json: str | None, html: str | None, sarif: str | None, **flags: Any) -> Work:
    """Run a program and report faults in its gradients.

    The program runs as it would by itself, and its exit status is kept. Every Python process that it starts is watched
    too. Findings go to stderr.

    \b
        gradblame run train.py --epochs 3
        gradblame run -- torchrun --nproc-per-node 2 train.py
    """
    options = options_for(**flags)
    check_runnable(options.program)
    from gradblame.launch.run import RunCommand

    return RunCommand(options, table, baseline, json=json, html=html, sarif=sarif).run


@_commands.command(cls=RerunCommand)
@click.option("--steps", type=positive, metavar="N", help="Check the first N steps.  [default: 3]")
@click.option("--focus", type=positive, metavar="STEP", help="Check this one step instead.")
@click.option("--strict", is_flag=True, help="Also exit 1 if a stop-gradient has not been accepted.")
@click.option("--baseline", metavar="REPORT.json", help="Accept the findings and stop-gradients in this saved report.")
@_notes
@_table
@click.option("--json", metavar="PATH", help="Write the report as JSON. Use - for stdout.")
@_html
@_sarif
def check(
    permissions: Permissions,
    table: bool,
    baseline: str | None,
    json: str | None,
    html: str | None,
    sarif: str | None,
    **flags: Any,
) -> Work:
    """Say whether the gradients are right, by replaying real steps.

    It shows which stop-gradients change the update, what each term of the loss does, and whether each custom backward
    agrees with its forward. The program runs in a sandbox, and is stopped after those steps. Exits 0 with no error or
    warning, 1 with one, and 2 if something could not be checked.
    """
    if flags["steps"] and flags["focus"]:
        raise click.UsageError("Give --steps or --focus, but not both.")
    options = options_for(**flags, figures=table)
    check_runnable(options.program)
    from gradblame.replay.command import CheckCommand, exit_status

    command = CheckCommand(options, permissions, baseline, json=json, html=html, sarif=sarif)

    def work() -> int:
        result = command.run()
        _show(_formatted(result, options.notes, table))
        return exit_status(result, options.strict)

    return work


@_commands.command(cls=RerunCommand)
@_level
@_focus
@_steps
@click.option("--write", is_flag=True, help="Apply the repair to your files.")
@click.option("--option", type=positive, metavar="N", help="Take repair N instead of the first.")
def fix(write: bool, option: int | None, permissions: Permissions, **flags: Any) -> Work:
    """Find a repair, test it, and show it as a diff.

    Each repair is tested by running the program again, in a sandbox that keeps it from changing files and from using
    the network. Exits 0 if there is a repair or nothing to repair, and otherwise 1.
    """
    options = options_for(**flags)
    check_runnable(options.program)
    from gradblame.repair import command

    return lambda: command.fix(options, permissions, write, option)


@_commands.command(cls=RerunCommand)
@click.option("--from", "first_step", type=positive, metavar="STEP", help="Start recording at STEP.  [default: 1]")
@_recorded_steps
@click.option("-o", "--output", required=True, metavar="FILE", help="Where to save the recording.")
def record(output: str, permissions: Permissions, **flags: Any) -> Work:
    """Save a program's first steps, for `gradblame diff`.

    The program gets a fixed random seed unless it sets its own, and is stopped after those steps. A sandbox keeps it
    from changing files and from using the network.
    """
    options = options_for(**flags)
    from gradblame.compare.commands import record_to

    return lambda: record_to(output, options, permissions)


@_commands.command(cls=DiffCommand)
@click.option("--rev", metavar="REV", help="Compare PROGRAM at this git revision with PROGRAM as it is now.")
@_recorded_steps
@click.option("--json", metavar="PATH", help="Write the result as JSON. Use - for stdout.")
@click.option("--html", metavar="PATH", help="Write an HTML page with a plot of the differences.")
def diff(rev: str | None, json: str | None, html: str | None, permissions: Permissions, **flags: Any) -> Work:
    """Say whether two runs train alike, or where they first differ.

    OLD and NEW are files from `gradblame record`. PROGRAM is a script, -m MODULE or -- COMMAND. Exits 0 if the runs are
    the same up to rounding, 1 if they differ, and 2 if it can't tell.
    """
    from gradblame.compare.commands import diff_files, diff_revision

    if rev is not None:
        options = options_for(**flags)
        return lambda: _show_comparison(diff_revision(rev, options, permissions, json, html))
    files = flags["program"][1:] if flags["program"][:1] == ("--",) else flags["program"]
    if len(files) != 2 or files[0] == "-m":
        raise click.UsageError("Name two recordings, or --rev REV and a program.")
    if flags["steps"] is not None or permissions != Permissions():
        raise click.UsageError("--steps and the sandbox's flags go with --rev, or with `gradblame record`.")
    return lambda: _show_comparison(diff_files(files[0], files[1], json, html))


@_commands.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.json...")
@_notes
@_table
@_html
@_sarif
def report(files: tuple[str, ...], notes: bool, table: bool, html: str | None, sarif: str | None) -> Work:
    """Show reports that `gradblame run --json` saved.

    Those of several ranks or machines are merged into one.
    """
    merged = combine([read_report(file) for file in files])
    Outputs(html=html, sarif=sarif, inputs=files).write(merged)
    return lambda: _show(_formatted(merged, notes, table))


def _formatted(report: Report, notes: bool, table: bool) -> str:
    width, colour, run = screen_width(sys.stdout), wants_colour(sys.stdout), report.run
    parts = [
        format_finding(finding, width=width, program=run.program, colour=colour, launched=run.launched)
        for finding in (report.findings if notes else report.faults)
    ]
    if table:
        parts.append(format_modules(report, width, colour))
    ending = (
        format_replayed(report, notes, width, colour) if report.replayed else summary_for(sys.stdout, report, notes)
    )
    return "\n\n".join([*parts, ending])


@_commands.command()
@click.argument("kind", required=False)
def explain(kind: str | None) -> Work:
    """Explain a kind of fault, or list the kinds."""
    from gradblame.kinds.catalog import format_kinds, format_lesson

    if kind is None:
        return lambda: _show(format_kinds())
    if kind not in KINDS:
        raise SettingsError(not_one_of("kind", kind, KINDS))
    return lambda: _show(format_lesson(kind, screen_width(sys.stdout), wants_colour(sys.stdout)))


def _show_comparison(comparison: RunComparison) -> int:
    from gradblame.compare.display import format_comparison

    _show(format_comparison(comparison, screen_width(sys.stdout), wants_colour(sys.stdout)))
    return {"same": 0, "different": 1, "unknown": 2}[comparison.outcome]


def _show(text: str) -> int:
    """Print to stdout, and give the exit status."""
    if sys.stdout is None:
        return 0
    try:
        print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)
    except OSError as error:
        # Or Python would try again as it exits, and print an error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise ReportError(f"cannot write the output: {error.strerror}") from None
    return 0
