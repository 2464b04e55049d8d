"""`python -m gradblame.launch.rerun SOCKET [MODULE]` is the worker."""

import os
import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        # `-m` put the working directory first, where a `random.py` of the user's would be taken for the real one.
        sys.path[0] = os.path.dirname(sys.executable)

    from gradblame.launch.rerun.worker import serve

    serve(int(sys.argv[1]), *sys.argv[2:])
