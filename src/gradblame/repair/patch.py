"""A project's edits as a unified diff, and on disk."""

from __future__ import annotations

import io
import os
from contextlib import ExitStack, suppress
from difflib import diff_bytes, unified_diff

from gradblame.repair.drafts import CannotEdit, Project
from gradblame.report.atomic import staged


def base_folder(project: Project) -> str:
    """Where the diff applies: the start folder, unless a file lies outside it, as git takes no `..`."""
    return os.path.commonpath([os.path.realpath(project.folder), *map(os.path.dirname, project.edited)])


def diff(project: Project, context: int = 3) -> bytes:
    """In the files' own encodings and line endings, since `git apply` compares bytes."""
    parts = []
    for path, version in project.edited.items():
        name = os.fsencode(os.path.relpath(path, base_folder(project)).replace(os.sep, "/"))
        old, new = io.BytesIO(version.original.data).readlines(), io.BytesIO(version.data).readlines()
        for line in diff_bytes(unified_diff, old, new, _header(b"a/" + name), _header(b"b/" + name), n=context):
            parts.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(parts)


def _header(name: bytes) -> bytes:
    if any(byte < 32 or byte in b'"\\' for byte in name):
        return b'"%s"' % b"".join(b"\\%03o" % byte if byte < 32 or byte in b'"\\' else bytes([byte]) for byte in name)
    return name + b"\t" if b" " in name else name


def check_unchanged(project: Project) -> None:
    for path, version in project.edited.items():
        with suppress(OSError), open(path, "rb") as file:
            if file.read() == version.original.data:
                continue
        raise CannotEdit(f"{version.name} changed while the repair was being tried")


def write(project: Project) -> None:
    """Write no file until all are ready. Each is replaced atomically, unless it has hard links."""
    try:
        with ExitStack() as stack:
            ready = {}
            for path, version in project.edited.items():
                check_unchanged(project)
                if not os.stat(path).st_mode & 0o222:
                    raise CannotEdit(f"{version.name} is read-only")
                ready[path] = stack.enter_context(staged(path, version.data))
            check_unchanged(project)
            for path, new in ready.items():
                if os.stat(path).st_nlink > 1:
                    # Replacing it would break its hard links. The staged copy has shown that the disk has room.
                    with open(path, "r+b") as file:
                        file.write(project.edited[path].data)
                        file.truncate()
                else:
                    os.replace(new, path)
    except OSError as error:
        raise CannotEdit(f"{os.path.relpath(path, project.folder)} cannot be written: {error.strerror}") from None
