import os
import signal

# A bug in gradblame must fail a test, where it would otherwise be reported and survived.
os.environ["GRADBLAME_RAISE"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell starts background jobs with Ctrl-C ignored, and the scripts that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
