"""How to watch: what the caller asks for, on top of `[tool.gradblame]` in pyproject.toml. Imports no torch."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gradblame.report.kinds import KINDS, Kind
from gradblame.report.model import LEVELS, Level

MOST_BYTES = 1024 * 1024
_FILE_KEYS = ("level", "ignore", "libraries")
# tomllib takes quadratic time and memory over the parts of a dotted key.
_ENDLESS_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}"""


class SettingsError(ValueError):
    """A setting or an argument that can't be used. Its text is one line, fit to show."""


@dataclass(frozen=True)
class Options:
    level: Level = "normal"
    focus: int | None = None
    steps: int | None = None
    # The step at which a recording starts.
    first_step: int = 1
    halt: bool = False
    strict: bool = False
    notes: bool = False
    # Whether to measure each module's figures, for a table or a saved report.
    figures: bool = False
    # Whether to measure the gradient's norm in every step, which slows a tiny model by a fifth.
    every_gradient: bool = False
    pdb: bool = False
    # The path of the terminal that the debugger is to use.
    terminal: str | None = None
    ignore: tuple[Kind, ...] = ()
    libraries: tuple[str, ...] = ()
    # The file that was started, which is the user's code wherever it lies.
    script: str | None = None
    # The folder where the run started, to which file names are relative. None is the working directory.
    folder: str | None = None
    # The script and its arguments, or "-m" and the module's, or "--" and the command's; empty for `watch()`.
    program: tuple[str, ...] = ()

    def inside(self, outer: Options) -> Options:
        """For a script's own `watch()` under `gradblame run`: `--level deep`, `--focus` and `--table` still apply."""
        return replace(
            self,
            level="deep" if outer.level == "deep" else self.level,
            focus=outer.focus or self.focus,
            figures=self.figures or outer.figures,
            every_gradient=outer.every_gradient,
            ignore=(*self.ignore, *outer.ignore),
            libraries=(*self.libraries, *outer.libraries),
            script=outer.script,
            folder=outer.folder,
        )


@dataclass(frozen=True)
class Permissions:
    """What a rerun may do besides reading files."""

    allow_network: bool = False
    # Real paths, under which writes go to the real files.
    allow_write: tuple[str, ...] = ()
    no_sandbox: bool = False


def load_options(**overrides: Any) -> Options:
    """The project's settings, overridden by each argument that is not None."""
    given = {key: _checked(key, value) for key, value in overrides.items() if value is not None}
    return Options(**{**_project_settings(given.get("script")), **given})


def not_one_of(what: str, value: object, choices: Sequence[str]) -> str:
    """The error message for a word that is not among the choices."""
    from difflib import get_close_matches

    close = get_close_matches(value[:60].lower(), choices, n=1) if isinstance(value, str) else []
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
    shown = repr(value[:60]) if isinstance(value, str) else f"of type {type(value).__name__}"
    return f"unknown {what} {shown}; {hint}"


def _checked(key: str, value: Any) -> Any:
    if key == "level" and not (isinstance(value, str) and value in LEVELS):
        raise SettingsError(not_one_of("level", value, LEVELS))
    if key in ("focus", "steps") and (isinstance(value, bool) or not isinstance(value, int) or value < 1):
        raise SettingsError(f"{key} must be a whole number, 1 or more")
    if key in ("halt", "notes") and not isinstance(value, bool):
        raise SettingsError(f"{key} must be True or False")
    if key in ("ignore", "libraries", "program"):
        if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
            raise SettingsError(f"{key} must be a list of strings")
        if key == "ignore" and (unknown := [kind for kind in value if kind not in KINDS]):
            raise SettingsError(not_one_of("kind", unknown[0], KINDS))
        return tuple(value)
    return value


def _project_settings(script: str | None) -> dict[str, Any]:
    """From the nearest pyproject.toml that has our table: above the working directory, else above the script."""
    starts = [Path.cwd(), *([Path(os.path.abspath(script)).parent] if script else [])]
    for folder in dict.fromkeys(folder for start in starts for folder in (start, *start.parents)):
        path = folder / "pyproject.toml"
        try:
            if (table := _read_table(path)) is not None:
                return _checked_table(table)
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}") from None
    return {}


def _read_table(path: Path) -> object:
    if not os.path.isfile(path):
        return None
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"cannot be read: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise SettingsError(f"is larger than the limit of {MOST_BYTES >> 20} MiB")
    if b"gradblame" not in data:
        # A mistake in a file that has no settings for us is no reason to refuse the run.
        return None
    import tomllib

    try:
        text = data.decode("utf-8-sig")
        if re.search(_ENDLESS_KEY, text):
            raise RecursionError
        tools = tomllib.loads(text).get("tool")
    except RecursionError:
        raise SettingsError("is nested too deeply") from None
    except ValueError as error:
        raise SettingsError(f"is not valid TOML: {error}") from None
    return tools.get("gradblame") if isinstance(tools, dict) else None


def _checked_table(table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SettingsError("[tool.gradblame] must be a table")
    for key in table:
        if key not in _FILE_KEYS:
            raise SettingsError(not_one_of("[tool.gradblame] key", key, _FILE_KEYS))
    return {key: _checked(key, value) for key, value in table.items()}
