"""How the commands read the program and the sandbox's flags from their arguments."""

from __future__ import annotations

import os
from typing import Any

import click

from gradblame.launch.commands import is_python_source
from gradblame.settings import Options, Permissions, SettingsError, load_options


class ProgramCommand(click.Command):
    """Its arguments end with a program. Its function gets that as `program`, in the form of `Options.program`."""

    usage = "(SCRIPT | -m MODULE | -- COMMAND) [ARGS...]"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Everything after the script's name belongs to the script.
        self.allow_interspersed_args = False
        self.params += [
            click.Option(["-m", "is_module"], is_flag=True, help="Run a module, as `python -m` does."),
            click.Argument(["program"], nargs=-1, type=click.UNPROCESSED, metavar=self.usage),
        ]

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
            click.Option(["--allow-network"], is_flag=True, help="Let the program use the network."),
            click.Option(["--allow-write"], multiple=True, metavar="PATH", help="Let it write to PATH. Repeatable."),
            click.Option(["--no-sandbox"], is_flag=True, help="Run it with no sandbox. All its writes are then real."),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        left = super().parse_args(ctx, args)
        paths = tuple(os.path.realpath(path) for path in ctx.params.pop("allow_write"))
        for path in paths:
            if not os.path.isdir(os.path.dirname(path)):
                raise SettingsError(f"--allow-write {path}: there is no folder {os.path.dirname(path)}")
        ctx.params["permissions"] = Permissions(ctx.params.pop("allow_network"), paths, ctx.params.pop("no_sandbox"))
        return left


class DiffCommand(RerunCommand):
    usage = "(OLD NEW | --rev REV PROGRAM)"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # With two files and no program, options may come last.
        ctx.allow_interspersed_args = not any(word.partition("=")[0] == "--rev" for word in args)
        return super().parse_args(ctx, args)


def positive(text: str) -> int:
    """An option's type. `click.IntRange` would put `[x>=1]` into the help."""
    if not text.isdecimal() or int(text) < 1:
        raise click.BadParameter("it must be a whole number, 1 or more.")
    return int(text)


def options_for(program: tuple[str, ...], **flags: Any) -> Options:
    if not program:
        raise click.UsageError("Name the program: a script, a module after -m, or a command after --.")
    # Absolute, since the script may change directory before it imports torch.
    script = None if program[0] in ("-m", "--") else os.path.abspath(program[0])
    return load_options(program=program, script=script, **flags)
