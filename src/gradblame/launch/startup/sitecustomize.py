"""Found through PYTHONPATH by every Python of a job, however old, and whether or not gradblame is installed in it."""

import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if sys.version_info >= (3, 11) and os.environ.get("GRADBLAME_JOB"):
        sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(here))))
        try:
            __import__("gradblame.launch.startup")
        finally:
            del sys.path[0]
    # The user's own takes this one's place. If there is none, `site` expects the ImportError.
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")


if __name__ == "sitecustomize":
    _start()
