"""How a watched program ended. Imports no torch."""

import sys

from gradblame.report.model import Ending


def ending_of(error: BaseException | None) -> Ending:
    """`error` is the exception that ended the program, if one did."""
    if error is None or isinstance(error, SystemExit):
        return "finished"
    return "interrupted" if isinstance(error, KeyboardInterrupt) else "exception"


def clean_traceback(error: BaseException | None) -> None:
    """Take the frames of our hooks out of its traceback, if a watch has installed any."""
    if error is not None and (tracebacks := sys.modules.get("gradblame.compat.tracebacks")):
        tracebacks.clean_traceback(error)
