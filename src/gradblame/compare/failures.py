"""How a comparison fails: with one line and exit status 2. A traceback would exit with 1, which means "different"."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from gradblame.launch.program import ProgramError
from gradblame.report.codec import ReportError


class RecordingError(ReportError):
    """A recording that can't be made, read or compared. Its text is one line, fit to show."""


@contextmanager
def failing_in_one_line(task: str) -> Iterator[None]:
    """Also a decorator. `task` follows "cannot", as in "cannot read the recording"."""
    try:
        yield
    except (ReportError, ProgramError):
        raise
    except MemoryError as error:
        # The frames hold what has filled the memory.
        traceback.clear_frames(error.__traceback__)
        raise RecordingError(f"cannot {task}: out of memory; record fewer --steps") from None
    except Exception as error:
        if os.environ.get("GRADBLAME_RAISE"):
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise RecordingError(
            f"cannot {task}: internal error ({type(error).__name__} at {os.path.basename(place.filename)}:"
            f"{place.lineno}). GRADBLAME_RAISE=1 shows the traceback."
        ) from None
