import gc
import os
import signal

import pytest

# A bug in gradblame must fail a test, where it would otherwise be reported and survived.
os.environ["GRADBLAME_RAISE"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell starts background jobs with Ctrl-C ignored, and the scripts that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _cheap_collections():
    """A watch ends with a full collection, which would otherwise walk all of torch and of the earlier tests."""
    gc.collect()
    gc.freeze()


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: many variants of what other tests cover; CI runs it on one torch only")
