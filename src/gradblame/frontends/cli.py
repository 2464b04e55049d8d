"""The command line.

Each command only parses, and returns its work as a function. That work then runs outside click, which would
otherwise swallow the program's Ctrl-C and lend its context to a program that uses click itself.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from gradblame.launch.command import RunCommand
from gradblame.launch.program import INTERRUPTED, ProgramError, leave
from gradblame.launch.watched import check_watchable
from gradblame.render.printer import Printer, screen_width, wants_colour
from gradblame.render.terminal import format_finding, format_summary
from gradblame.report.codec import ReportError
from gradblame.report.files import Destination, read_report
from gradblame.report.model import KINDS, LEVELS
from gradblame.report.ranks import merge
from gradblame.settings import Options, SettingsError, load_options, not_one_of

Work = Callable[[], int]
_WRONG_CALL = 2
_POSITIVE = click.IntRange(min=1)
# Everything after the script's name is the script's.
_UP_TO_THE_PROGRAM = {"allow_interspersed_args": False}
_notes_option = click.option("--notes", is_flag=True, help="Also show findings that may well be intended.")
_html_option = click.option("--html", metavar="PATH", help="Write a self-contained page with a picture of the graph.")


def main() -> NoReturn:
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


def _watches_a_program(command: Callable[..., Work]) -> Callable[..., Work]:
    parameters = [
        click.option("--level", type=click.Choice(LEVELS), help="How closely to watch.  [default: normal]"),
        click.option("--focus", type=_POSITIVE, metavar="STEP", help="Watch closely around this step."),
        click.option("--steps", type=_POSITIVE, metavar="N", help="Stop the program after N steps."),
        click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does."),
        click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="(SCRIPT | -m MODULE) [ARGS...]"),
    ]
    for parameter in reversed(parameters):
        command = parameter(command)
    return command


def _options(words: tuple[str, ...], is_module: bool, **flags: Any) -> Options:
    if not words:
        raise click.UsageError("Name a script, or a module after -m.")
    if is_module:
        return load_options(program=("-m", *words), **flags)
    # Absolute, since the script may change directory before it imports torch.
    return load_options(program=words, script=os.path.abspath(words[0]), **flags)


@_commands.command(context_settings=_UP_TO_THE_PROGRAM)
@_watches_a_program
@click.option("--halt", is_flag=True, help="Stop at the first error or warning, and exit 1.")
@click.option("--strict", is_flag=True, help="Exit 1 if the program succeeds with an error or warning.")
@_notes_option
@click.option("--json", metavar="PATH", help="Write the report, however the program ends.")
@_html_option
def run(strict: bool, json: str | None, html: str | None, **watching: Any) -> Work:
    """Run a program and name its gradient faults.

    The program runs as it does under `python`, and its exit status is kept. Findings go to stderr.
    """
    return RunCommand(_options(**watching), strict, json, html).run


@_commands.command(context_settings=_UP_TO_THE_PROGRAM)
@_watches_a_program
@click.option("--write", is_flag=True, help="Change the files, and not only show the diff.")
@click.option("--option", type=_POSITIVE, metavar="N", help="Take repair N, and not the first.")
def fix(write: bool, option: int | None, **watching: Any) -> Work:
    """Offer repairs that passed a trial run.

    Exits 0 with a repair or with nothing to repair, and 1 where there is none to offer.
    """
    options = _options(**watching)
    check_watchable(options)
    from gradblame.repair import command

    return lambda: command.fix(options, write, option)


@_commands.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.json...")
@_notes_option
@_html_option
def report(files: tuple[str, ...], notes: bool, html: str | None) -> Work:
    """Show saved reports, merging those of several ranks."""
    merged = merge([read_report(file) for file in files])
    if html is not None:
        from gradblame.render.html import render_page

        page = Destination(html)
        if page.path in map(os.path.realpath, files):
            raise ReportError(f"cannot write {html}: it is one of the reports")
        page.write(render_page(merged))
    width, colour = screen_width(sys.stdout), wants_colour(sys.stdout)
    parts = [
        format_finding(finding, width=width, program=merged.run.program, colour=colour)
        for finding in merged.findings
        if notes or finding.severity != "note"
    ]
    return lambda: _show("\n\n".join([*parts, format_summary(merged, notes=notes, colour=colour)]))


@_commands.command()
@click.argument("kind", required=False)
def explain(kind: str | None) -> Work:
    """Give the lesson behind a kind of fault, or list the kinds."""
    from gradblame.explain.lessons import format_kinds, format_lesson

    if kind is None:
        return lambda: _show(format_kinds())
    if kind not in KINDS:
        raise SettingsError(not_one_of("kind", kind, KINDS))
    return lambda: _show(format_lesson(kind, screen_width(sys.stdout), wants_colour(sys.stdout)))


def _show(text: str) -> int:
    if sys.stdout is None:
        return 0
    try:
        print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)
    except OSError as error:
        # Or Python would try again, and complain, as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise ReportError(f"cannot write the output: {error.strerror}") from None
    return 0
