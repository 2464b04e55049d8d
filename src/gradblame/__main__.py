"""`python -m gradblame`."""

import os
import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        # `-m` put the working directory first, where a `click.py` of the user's would be taken for the real one.
        sys.path[0] = os.path.dirname(sys.executable)

    from gradblame.frontends.cli import main

    main()
