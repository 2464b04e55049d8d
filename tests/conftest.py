import os

# A bug in gradblame must fail a test, where it would otherwise be reported and survived.
os.environ["GRADBLAME_RAISE"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
