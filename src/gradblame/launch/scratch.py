"""Private temporary folders that are removed however this process ends."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, run

from gradblame.launch.sigterm import above_the_streams

# It removes the folder if its input ends before a line comes, as when we are killed. It runs in the background, so that
# the program's `os.wait` doesn't wait for it. It tries again after a pause, in which the job's other processes die.
_CLEANER = 'exec 3<&0; { read -r _ <&3 || { rm -rf -- "$0"; sleep 1; chmod -R u+rwX "$0"; rm -rf -- "$0"; }; } &'


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[str]:
    """By default in TMPDIR. The path has no links in it."""
    chosen = tempfile.tempdir
    try:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="gradblame-", dir=parent))
    finally:
        # The program may set TMPDIR later, which `tempfile` would then ignore.
        tempfile.tempdir = chosen
    listening, holding = os.pipe()
    with suppress(OSError):
        command = ["/bin/sh", "-c", _CLEANER, folder]
        run(command, stdin=listening, stdout=DEVNULL, stderr=DEVNULL, cwd="/", start_new_session=True, check=False)
    os.close(listening)
    holding = above_the_streams(holding)
    pipe = os.fstat(holding)
    try:
        yield folder
    finally:
        # Unlike `shutil.rmtree`, this also removes folders that the program has made read-only.
        tempfile.TemporaryDirectory._rmtree(folder, ignore_errors=True)  # type: ignore[attr-defined]
        with suppress(OSError):
            # The program may have closed it, and opened a file of its own under that number.
            if os.path.samestat(pipe, os.fstat(holding)):
                os.write(holding, b"\n")
                os.close(holding)
