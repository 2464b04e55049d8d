"""Imported as each Python process of a job starts. It loads nothing more until the process imports torch."""

import os

from gradblame.compat.imports import AfterImport
from gradblame.launch import ARRIVALS, FOLDER_VARIABLE, PLAN_VARIABLE, PRELUDE_VARIABLE

# Read now, because the program may clear its environment before it imports torch.
_plan = os.environ.get(PLAN_VARIABLE, "")
_arrival = os.path.join(os.environ.get(FOLDER_VARIABLE, ""), ARRIVALS, str(os.getpid()))


def withdraw() -> None:
    """Don't join the job. For a process that is another `gradblame` command, or that failed to join."""
    _hook.cancel()
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.unlink(_arrival)
    except OSError:
        pass


def _join(_: object) -> None:
    try:
        import json

        from gradblame.launch.board import Plan
        from gradblame.launch.joining import join

        join(Plan(**json.loads(_plan)))
    except Exception:
        if os.environ.get("GRADBLAME_RAISE"):
            raise
        # The job will now name it as unwatched.
        withdraw()


try:  # noqa: SIM105
    os.close(os.open(_arrival, os.O_CREAT | os.O_WRONLY, 0o600))
except OSError:
    pass
if _prelude := os.environ.get(PRELUDE_VARIABLE):
    __import__(_prelude)
_hook = AfterImport("torch", _join, not_during="gradblame")
