"""The process that trials run in: `python -m gradblame.launch.trials.worker CACHES [FOLDER]`.

With a folder, it makes that one trial. With none, it imports torch once and forks a trial for each
line of `SECONDS FOLDER` that it reads, answering with the exit status, or `late`.
"""

from __future__ import annotations

import gc
import os
import select
import signal
import sys
import tempfile
import time
from contextlib import suppress

_POLL_SECONDS = 0.02


def main() -> None:
    if not sys.flags.safe_path:
        # `-m` put the working directory first, where a `random.py` of the user's would be taken for the real one.
        sys.path[0] = os.path.dirname(sys.executable)
    # Libraries print when they are imported.
    answers = os.dup(1)
    os.dup2(2, 1)
    # torch 2.6 makes a temporary folder on import, and leaves it to an exit handler that we never run.
    caches = tempfile.tempdir = sys.argv[1]
    import torch

    from gradblame.launch.trials.trial import run_trial

    # Every optimizer imports the compiler, which takes seconds. This does so by a public road.
    torch.compiler.disable(main)
    tempfile.tempdir = None
    # The collector then leaves torch's objects alone, in every trial.
    gc.freeze()
    if len(sys.argv) > 2:
        run_trial(sys.argv[2], caches)
    for line in iter(sys.stdin.buffer.readline, b""):
        seconds, _, folder = os.fsdecode(line).rstrip("\n").partition(" ")
        child = os.fork()
        if not child:
            os.setsid()
            os.close(answers)
            run_trial(folder, caches)
        try:
            answer = _wait(child, time.monotonic() + float(seconds))
        finally:
            # The whole group, for the script's data loaders and other children.
            for kill in (os.killpg, os.kill):
                with suppress(OSError):
                    kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        os.write(answers, f"{answer}\n".encode())
    # Shutting torch down properly would take a second more.
    os._exit(0)


def _wait(child: int, deadline: float) -> str:
    while time.monotonic() < deadline:
        # Left unreaped, so that its number can't pass to another process before the group is killed.
        if ended := os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return str(ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status)
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            # Only the end of the input can come now: `fix` has gone.
            sys.exit(1)
    return "late"


if __name__ == "__main__":
    main()
