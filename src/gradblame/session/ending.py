"""How a watched program ended."""

from gradblame.report.model import Ending


def ending_of(error: BaseException | None) -> Ending:
    """`error` is what reached the top, if anything did."""
    if error is None or isinstance(error, SystemExit):
        return "finished"
    return "interrupted" if isinstance(error, KeyboardInterrupt) else "exception"
