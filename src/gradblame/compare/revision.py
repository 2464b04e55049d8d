"""`diff --rev`: the old run sees the revision's files in place of the working tree's, at the same paths.

So it makes no difference how the program finds them: by an absolute path, PYTHONPATH or an editable install.
"""

from __future__ import annotations

import os
import pickle
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gradblame.compare.comparison import RunComparison
from gradblame.compare.export import Export
from gradblame.compare.failures import RecordingError
from gradblame.launch.rerun.runner import Runner
from gradblame.settings import Options

_PROSE = (".md", ".rst")
_MOST_NAMED = 3


def exported(runner: Runner, revision: str, options: Options) -> Export:
    command = Options(program=("--", sys.executable, "-P", "-m", "gradblame.compare.export", revision))
    with tempfile.TemporaryFile() as output:
        rerun = runner.run(command, stdout=output)
        output.seek(0)
        answer = rerun.said.strip().rpartition("\n")[2] if rerun.status else pickle.load(output)
    if not isinstance(answer, Export):
        raise RecordingError("; ".join(filter(None, [answer, rerun.sandbox_fault])))
    script = answer.overlay.get(os.path.realpath(options.script or ""))
    if script is not None and script.data is None:
        raise RecordingError(f"{revision} has no {options.program[0]}")
    return answer


def with_proof(
    comparison: RunComparison, export: Export, old: set[str], new: set[str], is_cut_short: bool, is_confined: bool
) -> RunComparison:
    """Call two runs the same only if each ran its own version. `old` and `new` are the files that each opened.

    `is_cut_short` says that a command was stopped, which might have gone on to run something else.
    """
    if comparison.outcome != "same":
        return comparison
    old, new = ({_source_of(path) for path in opened} for opened in (old, new))
    changed = {path for path in export.overlay if not path.endswith(_PROSE)}
    unread = changed - old - new
    unread_code = {path for path in unread if path.endswith(".py")}
    borrowed = export.untracked & old
    removed = {path for path in unread_code if not os.path.lexists(path)}

    if copy := _copy_of(unread_code, old & new, export):
        doubt = f"both runs loaded {copy[0]}, and not {_named([copy[1]])}, which has changed"
    elif borrowed and removed:
        doubt = f"the old run loaded {_named(borrowed)}, which git doesn't track, and not {_named(removed)}"
    elif not is_confined and (unproven := (unread - unread_code) | removed):
        doubt = f"without the sandbox, the old run may have read today's {_named(unproven)}"
    elif is_cut_short and unread_code and unread == changed:
        doubt = f"the command was stopped before it read any file that has changed, such as {_named(unread_code)}"
    else:
        notes = [f"both runs used {_named(borrowed)}, which git doesn't track"] if borrowed else []
        if not changed:
            notes.append("the working tree has the same files as that revision")
        elif unread_code:
            notes.append(f"changed, but read by neither run: {_named(unread_code)}")
        return replace(comparison, notes=[*comparison.notes, *notes])
    return comparison.in_doubt(doubt)


def _source_of(path: str) -> str:
    """Python opens only a module's bytecode, if that is current."""
    folder, name = os.path.split(path)
    if os.path.basename(folder) != "__pycache__":
        return path
    return os.path.join(os.path.dirname(folder), name.partition(".")[0] + ".py")


def _copy_of(unread: set[str], opened: set[str], export: Export) -> tuple[str, str] | None:
    """A module that was loaded in place of a changed one, as after `pip install .`, and that changed one."""
    by_name: dict[str, list[str]] = {}
    for path in sorted(opened):
        by_name.setdefault(os.path.basename(path), []).append(path)
    for changed in sorted(unread):
        name = os.path.basename(changed)
        versions = {export.overlay[changed].data, _content(changed)} - {None, b""}
        for other in by_name.get(name, ()):
            if _module_name(other) == _module_name(changed) != Path(name) or _content(other) in versions:
                return other, changed
    return None


def _module_name(path: str) -> Path:
    """From its outermost package on, as it is imported."""
    top = next((each for each in Path(path).parents if not (each / "__init__.py").exists()), "/")
    return Path(path).relative_to(top)


def _content(path: str) -> bytes | None:
    return Path(path).read_bytes() if os.path.isfile(path) and os.access(path, os.R_OK) else None


def _named(paths: Iterable[str]) -> str:
    names = sorted(map(os.path.relpath, paths))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
