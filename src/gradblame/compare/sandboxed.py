"""`python -m gradblame.compare.sandboxed FOLDER COMMAND...` becomes the command, inside the sandbox.

FOLDER is the job's. The files in its `overlay` folder take the place of those at the same absolute paths.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from pathlib import Path

from gradblame.launch import sandbox

OVERLAY = "overlay"


def main(folder: str, *command: str) -> None:
    top = Path(folder, OVERLAY)
    overlay = {
        str(Path(top.anchor, path.relative_to(top))): path.read_bytes() for path in top.rglob("*") if path.is_file()
    }
    own = os.path.join(folder, "sandbox")
    os.mkdir(own)
    os.environ.update(sandbox.environment(folder))
    sandbox.enter(own, folder, overlay)
    if os.name != "posix":
        sys.exit(subprocess.call(command))
    # Python ignores it, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError:
        # A script with no #! line, which shells run themselves.
        os.execv("/bin/sh", ["sh", "-c", '"$@"', "sh", *command])


if __name__ == "__main__":
    main(*sys.argv[1:])
