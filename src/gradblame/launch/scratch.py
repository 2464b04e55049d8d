"""Private temporary folders that are removed however this process ends."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gradblame.launch.sigterm import above_the_streams

# It waits for a line, and cleans up if its input ends without one. It runs in the background, so that it is no child
# of ours, for which the program's `os.wait` would wait. The pause lets the job's processes die first.
_CLEANER = 'exec 3<&0; { read -r _ <&3 || { rm -rf -- "$0"; sleep 1; chmod -R u+rwX "$0"; rm -rf -- "$0"; }; } &'


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[str]:
    """By default in TMPDIR. The path has no links in it."""
    chosen = tempfile.tempdir
    try:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="gradblame-", dir=parent))
    finally:
        # The program may yet set TMPDIR.
        tempfile.tempdir = chosen
    with _removed_after_death(folder):
        try:
            yield folder
        finally:
            # Unlike `shutil.rmtree`, this also removes folders that the program has made read-only.
            tempfile.TemporaryDirectory._rmtree(folder, ignore_errors=True)  # type: ignore[attr-defined]


@contextmanager
def _removed_after_death(folder: str) -> Iterator[None]:
    listening, holding = os.pipe()
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with suppress(OSError):
        subprocess.run(["/bin/sh", "-c", _CLEANER, folder], stdin=listening, cwd="/", check=False, **quiet)
    os.close(listening)
    holding = above_the_streams(holding)
    pipe = os.fstat(holding)
    try:
        yield
    finally:
        with suppress(OSError):
            # The program may have closed it, and opened a file of its own under that number.
            if os.path.samestat(pipe, os.fstat(holding)):
                os.write(holding, b"\n")
                os.close(holding)
