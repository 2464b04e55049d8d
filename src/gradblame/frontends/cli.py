"""The command line.

Each command only parses, and returns its work as a function. That work then runs outside click, which would
otherwise swallow the program's Ctrl-C and lend its context to a program that uses click itself.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from gradblame.frontends import comparing
from gradblame.frontends.arguments import POSITIVE, ProgramCommand, RerunCommand, Work, html_option, options_for, show
from gradblame.launch.outputs import OutputPaths, Outputs
from gradblame.launch.program import INTERRUPTED, ProgramError, leave
from gradblame.launch.run import RunCommand
from gradblame.launch.watched import check_watchable
from gradblame.render.modules import format_modules
from gradblame.render.printer import Printer, screen_width, wants_colour
from gradblame.render.terminal import format_finding, format_summary
from gradblame.report.codec import ReportError
from gradblame.report.files import read_report
from gradblame.report.model import KINDS, LEVELS
from gradblame.session.merging import combine
from gradblame.settings import Permissions, SettingsError, not_one_of

_WRONG_CALL = 2
_notes_option = click.option("--notes", is_flag=True, help="Also show findings that may well be intended.")
_table_option = click.option("--table", is_flag=True, help="Show how each module trained.")
_sarif_option = click.option("--sarif", metavar="PATH", help="Write the findings as SARIF, for code scanning.")


def main() -> NoReturn:
    if inherited := sys.modules.get("gradblame.launch.startup"):
        inherited.withdraw()
    try:
        work = _commands.main(prog_name="gradblame", standalone_mode=False, windows_expand_args=False)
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


def _watch_options(command: Callable[..., Work]) -> Callable[..., Work]:
    options = [
        click.option("--level", type=click.Choice(LEVELS), help="How much to watch.  [default: normal]"),
        click.option("--focus", type=POSITIVE, metavar="STEP", help="Also trace every call around this step."),
        click.option("--steps", type=POSITIVE, metavar="N", help="Stop the program after N steps."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@_commands.command(cls=ProgramCommand)
@_watch_options
@click.option("--halt", is_flag=True, help="Stop at the first error or warning, and exit 1.")
@click.option("--pdb", is_flag=True, help="Open the debugger at the first error or warning.")
@click.option("--strict", is_flag=True, help="Exit 1 if the program succeeds with an error or warning.")
@click.option("--baseline", metavar="REPORT.json", help="Only count the findings that this saved report has.")
@_notes_option
@_table_option
@click.option("--json", metavar="PATH", help="Write the report, however the program ends. - is stdout.")
@html_option
@_sarif_option
def run(
    strict: bool,
    table: bool,
    baseline: str | None,
    json: str | None,
    html: str | None,
    sarif: str | None,
    **watching: Any,
) -> Work:
    """Run a program and name its gradient faults.

    The program runs as it would by itself, and its exit status is kept. Every Python process that it starts is watched
    too. Findings go to stderr.

    \b
        gradblame run train.py --epochs 3
        gradblame run -- torchrun --nproc-per-node 2 train.py
    """
    return RunCommand(options_for(**watching), OutputPaths(json, html, sarif), strict, table, baseline).run


@_commands.command(cls=RerunCommand)
@_watch_options
@click.option("--write", is_flag=True, help="Change the files, and not only show the diff.")
@click.option("--option", type=POSITIVE, metavar="N", help="Take repair N, and not the first.")
def fix(write: bool, option: int | None, permissions: Permissions, **watching: Any) -> Work:
    """Offer repairs that passed a trial run.

    Exits 0 with a repair or with nothing to repair, and 1 where there is none to offer.
    """
    options = options_for(**watching)
    check_watchable(options)
    from gradblame.repair import command

    return lambda: command.fix(options, permissions, write, option)


@_commands.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.json...")
@_notes_option
@_table_option
@html_option
@_sarif_option
def report(files: tuple[str, ...], notes: bool, table: bool, html: str | None, sarif: str | None) -> Work:
    """Show saved reports, merging those of several ranks or machines."""
    merged = combine([read_report(file) for file in files])
    Outputs(OutputPaths(None, html, sarif), inputs=files).write(merged)
    width, colour = screen_width(sys.stdout), wants_colour(sys.stdout)
    parts = [
        format_finding(finding, width=width, program=merged.run.program, colour=colour, launched=merged.run.launched)
        for finding in merged.findings
        if notes or finding.severity != "note"
    ]
    parts += [format_modules(merged, width, colour)] if table else []
    return lambda: show("\n\n".join([*parts, format_summary(merged, notes=notes, colour=colour)]))


@_commands.command()
@click.argument("kind", required=False)
def explain(kind: str | None) -> Work:
    """Give the lesson behind a kind of fault, or list the kinds."""
    from gradblame.kinds.catalog import format_kinds, format_lesson

    if kind is None:
        return lambda: show(format_kinds())
    if kind not in KINDS:
        raise SettingsError(not_one_of("kind", kind, KINDS))
    return lambda: show(format_lesson(kind, screen_width(sys.stdout), wants_colour(sys.stdout)))


_commands.add_command(comparing.record)
_commands.add_command(comparing.diff)
