"""Starts a session, unless this torch lacks what gradblame needs."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from gradblame.render.printer import Printer
from gradblame.report.model import Finding
from gradblame.settings import Options

if TYPE_CHECKING:
    from gradblame.session.session import Session


def open_session(options: Options, on_finding: Callable[[Finding], None] | None) -> Session | None:
    """None, after one line that says why, where the program must run unwatched. None too inside a rerun's own watch."""
    # Checked first, as the session binds private parts of torch when it is imported.
    from gradblame.compat.support import obstacle_to_watching

    obstacle = obstacle_to_watching()
    if obstacle is None:
        try:
            from gradblame.recorder.watch import running
            from gradblame.session.session import Session

            if running and running[-1].is_exclusive:
                return None
            session = Session(options, on_finding)
            session.start()
            return session
        except Exception as error:
            if os.environ.get("GRADBLAME_RAISE"):
                raise
            obstacle = f"internal error {error!r}"
    Printer().line(f"gradblame: {obstacle}; the program runs unwatched.")
    return None
