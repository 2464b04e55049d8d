"""What several commands share: their arguments, and how they print."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import click

from gradblame.launch.commands import is_python_source
from gradblame.report.codec import ReportError
from gradblame.settings import Options, Permissions, SettingsError, load_options

# What a command returns: its work, which gives the exit status.
Work = Callable[[], int]
POSITIVE = click.IntRange(min=1)
html_option = click.option("--html", metavar="PATH", help="Write a self-contained page with a picture of the graph.")


class ProgramCommand(click.Command):
    """Ends in a program, which its function gets as `program`: as `Options.program` has it, or empty."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Everything after the script's name is the script's.
        self.allow_interspersed_args = False
        self.params += [
            click.Option(["-m", "is_module"], is_flag=True, help="Run a module, as `python -m` does."),
            click.Argument(["program"], nargs=-1, type=click.UNPROCESSED, metavar=self.usage),
        ]

    usage = "(SCRIPT | -m MODULE | -- COMMAND) [ARGS...]"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = list(args)
        left = super().parse_args(ctx, args)
        words, is_module = ctx.params["program"], ctx.params.pop("is_module")
        if words and is_module:
            ctx.params["program"] = ("-m", *words)
        elif words and given[: -len(words)][-1:] == ["--"] and not is_python_source(words[0]):
            ctx.params["program"] = ("--", *words)
        return left


class RerunCommand(ProgramCommand):
    """Runs its program in the sandbox. Its function gets what the user allows as `permissions`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [
            click.Option(
                ["--allow-network"], is_flag=True, help="Let the program connect to other programs and hosts."
            ),
            click.Option(
                ["--allow-write"], multiple=True, metavar="PATH", help="Let it really write there; repeatable."
            ),
            click.Option(["--no-sandbox"], is_flag=True, help="Let it write anywhere, for systems with no sandbox."),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        left = super().parse_args(ctx, args)
        paths = tuple(os.path.realpath(path) for path in ctx.params.pop("allow_write"))
        for path in paths:
            if not os.path.isdir(os.path.dirname(path)):
                raise SettingsError(f"--allow-write {path}: there is no folder {os.path.dirname(path)}")
        ctx.params["permissions"] = Permissions(ctx.params.pop("allow_network"), paths, ctx.params.pop("no_sandbox"))
        return left


def options_for(program: tuple[str, ...], **flags: Any) -> Options:
    if not program:
        raise click.UsageError("Name the program: a script, or a module after -m.")
    # Absolute, since the script may change directory before it imports torch.
    script = None if program[0] in ("-m", "--") else os.path.abspath(program[0])
    return load_options(program=program, script=script, **flags)


def show(text: str) -> int:
    """Print to stdout, and give the exit status."""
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
