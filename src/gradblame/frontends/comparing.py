"""The commands `record` and `diff`. Their work is imported only when one runs."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from gradblame.frontends.arguments import POSITIVE, RerunCommand, Work, options_for, show
from gradblame.render.printer import screen_width, wants_colour
from gradblame.settings import Permissions

if TYPE_CHECKING:
    from gradblame.compare.comparison import RunComparison

_STATUSES = {"same": 0, "different": 1, "unknown": 2}
_steps_option = click.option("--steps", type=POSITIVE, metavar="N", help="Record the first N steps.  [default: 3]")


@click.command(cls=RerunCommand)
@_steps_option
@click.option("-o", "--output", required=True, metavar="FILE", help="Where to save the recording.")
def record(output: str, steps: int | None, program: tuple[str, ...], permissions: Permissions) -> Work:
    """Save a program's first steps, for diff.

    The program is seeded if it sets no seed, is stopped after those steps, changes no file and reaches no service.
    """
    options = options_for(program, steps=steps)
    from gradblame.compare.commands import record_to

    return lambda: record_to(output, options, permissions)


class _DiffCommand(RerunCommand):
    usage = "(OLD NEW | --rev REV PROGRAM)"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # With two files and no program, options may come last.
        ctx.allow_interspersed_args = not any(word.partition("=")[0] == "--rev" for word in args)
        return super().parse_args(ctx, args)


@click.command(cls=_DiffCommand)
@click.option("--rev", metavar="REV", help="Record PROGRAM at this git revision and as it is now, and compare those.")
@_steps_option
@click.option("--json", metavar="PATH", help="Write the result as a report. - is stdout.")
@click.option("--html", metavar="PATH", help="Write a self-contained page with a plot of the differences.")
def diff(
    rev: str | None,
    steps: int | None,
    json: str | None,
    html: str | None,
    program: tuple[str, ...],
    permissions: Permissions,
) -> Work:
    """Say whether two runs train alike, or where they first part.

    OLD and NEW come from `gradblame record`, and PROGRAM is as for that command. Exits 0 for the same up to
    rounding, 1 for different, and 2 where it can't compare.
    """
    from gradblame.compare.commands import diff_files, diff_revision

    if rev is not None:
        options = options_for(program, steps=steps)
        return lambda: _conclude(diff_revision(rev, options, permissions, json, html))
    files = program[1:] if program[:1] == ("--",) else program
    if len(files) != 2 or files[0] == "-m":
        raise click.UsageError("Name two recordings, or --rev REV and a program.")
    if steps is not None or permissions != Permissions():
        raise click.UsageError("--steps and the sandbox's flags go with --rev, or with `gradblame record`.")
    return lambda: _conclude(diff_files(files[0], files[1], json, html))


def _conclude(comparison: RunComparison) -> int:
    from gradblame.compare.display import format_comparison

    show(format_comparison(comparison, screen_width(sys.stdout), wants_colour(sys.stdout)))
    return _STATUSES[comparison.outcome]
