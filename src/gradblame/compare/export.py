"""`python -m gradblame.compare.export REV` writes to stdout, as a pickle, how a revision differs from the working tree.

It runs in the sandbox, because git's filters, such as that of LFS, download files and store them in the repository.
"""

from __future__ import annotations

import os
import pickle
import stat
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from gradblame.launch.sandbox.rules import Content

_SUBMODULE = 0o160000
_NAMES_AT_ONCE = 200
# In a git hook these are set for the hook's repository, and they are wrong for a submodule.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


@dataclass
class Export:
    top: str
    # By real path: what the revision has, wherever the working tree has something else.
    overlay: dict[str, Content] = field(default_factory=dict)
    # Python files that git neither tracks nor ignores.
    untracked: set[str] = field(default_factory=set)


class _GitError(Exception):
    pass


@dataclass(frozen=True)
class _Git:
    folder: str
    is_submodule: bool = False
    options: Sequence[str] = ()

    def __call__(self, *arguments: str, otherwise: str = "git failed: {said}") -> bytes:
        command = ["git", "-c", "core.fsmonitor=false", *self.options, *arguments]
        unwanted = _HOOK_VARIABLES if self.is_submodule else ()
        environment = {name: value for name, value in os.environ.items() if name not in unwanted}
        try:
            done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True)
        except OSError as error:
            raise _GitError(f"--rev needs git, which cannot be run: {error.strerror}") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise _GitError(otherwise.replace("{said}", said))
        return done.stdout

    def line(self, *arguments: str, otherwise: str = "git failed: {said}") -> str:
        return os.fsdecode(self(*arguments, otherwise=otherwise)).rstrip("\n")

    def listed(self, command: str, *arguments: str) -> list[str]:
        return [os.fsdecode(each) for each in self(command, "-z", *arguments).split(b"\0") if each]


def export(revision: str) -> Export:
    top = _Git(os.curdir).line("rev-parse", "--show-toplevel", otherwise="--rev needs a git repository: {said}")
    git, unknown = _Git(os.path.realpath(top)), f"git knows no revision {revision!r}"
    if git.line("rev-parse", "--is-shallow-repository") == "true":
        unknown += ". This clone is shallow: `git fetch --unshallow` gets the older commits"
    commit = git.line("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", otherwise=unknown)
    found = Export(git.folder)
    _add(found, git, commit, git.folder)
    return found


def _add(found: Export, git: _Git, commit: str, top: str) -> None:
    """For one repository, whose files belong under `top`. A submodule that was removed has none there."""
    old: dict[str, tuple[int, str]] = {}
    for entry in git.listed("ls-tree", "-r", "--full-tree", commit):
        facts, _, name = entry.partition("\t")
        old[name] = int(facts.split()[0], 8), facts.split()[2]
    added, differing = _changes(git, commit, old) if git.folder == top else (set(), set(old))
    found.overlay |= {os.path.join(top, name): Content(None) for name in added}
    if git.folder == top:
        others = git.listed("ls-files", "--others", "--exclude-standard", "--", "*.py")
        found.untracked.update(os.path.join(top, name) for name in others if name not in old)
    for name, (mode, content) in old.items():
        path = os.path.join(top, name)
        if mode == _SUBMODULE:
            if inner := _submodule(git, commit, name, path):
                _add(found, inner, content, path)
        elif name in differing:
            how = ["blob"] if stat.S_ISLNK(mode) else ["--filters", f"--path={name}"]
            if not any(name.startswith(f"{each}/") for each in added):
                # A folder may have been replaced with a link to a larger disk.
                path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            found.overlay[path] = Content(git("cat-file", *how, content), mode)


def _changes(git: _Git, commit: str, old: dict[str, tuple[int, str]]) -> tuple[set[str], set[str]]:
    """The files that git has begun to track since the commit, and the commit's files that have changed."""
    tags = {entry[2:]: entry[0] for entry in git.listed("ls-files", "-v")}
    added = tags.keys() - old.keys()
    # This goes by times and sizes, and skips files that are marked as unchanged.
    suspects = set(git.listed("diff-index", "--name-only", "--no-renames", commit, "--"))
    for name, tag in tags.items():
        if tag != "H" and os.path.lexists(os.path.join(git.folder, name)):
            suspects.add(name)
    differing = {name for name in suspects & old.keys() if old[name][0] != _SUBMODULE}
    paths = {name: os.path.join(git.folder, name) for name in sorted(differing)}
    files = [name for name, path in paths.items() if os.path.isfile(path) and os.path.realpath(path) == path]
    for start in range(0, len(files), _NAMES_AT_ONCE):
        names = files[start : start + _NAMES_AT_ONCE]
        for name, content in zip(names, git.line("hash-object", "--", *names).split(), strict=True):
            if content == old[name][1] and stat.S_ISREG(old[name][0]):
                differing.remove(name)
    return added, differing


def _submodule(git: _Git, commit: str, name: str, path: str) -> _Git | None:
    """None if it has never been fetched, so that neither run has it."""
    if os.path.exists(os.path.join(path, ".git")):
        return _Git(path, True)
    try:
        settings = git.listed("config", "--blob", f"{commit}:.gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    except _GitError:
        return None
    for key, _, value in (each.partition("\n") for each in settings):
        module = key.removeprefix("submodule.").removesuffix(".path")
        kept = os.path.join(git.folder, git.line("rev-parse", "--git-path", f"modules/{module}"))
        if value == name and os.path.isdir(kept):
            return _Git(git.folder, True, [f"--git-dir={kept}", f"--work-tree={git.folder}"])
    return None


if __name__ == "__main__":
    # So that the pickle names this module, and not `__main__`.
    from gradblame.compare import export as this

    try:
        answer: Export | str = this.export(sys.argv[1])
    except this._GitError as error:
        answer = str(error)
    pickle.dump(answer, sys.stdout.buffer)
