import gc
import inspect
import os
import signal
import subprocess
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import pytest

# A bug in gradblame must fail a test, where it would otherwise be reported and survived.
os.environ["GRADBLAME_RAISE"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell starts background jobs with Ctrl-C ignored, and the scripts that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The same for `nohup`. A handler, unlike an ignored signal, is not inherited.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
pytest.register_assert_rewrite("support")

TESTS = Path(__file__).parent
# Slow, though they don't name `subprocess`.
SLOW_FILES = {"integration/test_compile.py", "launch/test_network.py", "launch/test_sandbox.py"}
SLOW_FIXTURES = {"runner"}
# Their slow tests vary what other tests cover, or test what lies between Python and the user, not torch.
ONE_TORCH_FILES = [
    "compare/test_pairs.py",
    "compare/test_random_models.py",
    "frontends/test_cli.py",
    "frontends/test_ipython.py",
    "frontends/test_pytest_plugin.py",
    "launch/test_ci_flags.py",
    "launch/test_launchers.py",
    "launch/test_network.py",
    "launch/test_rerun.py",
    "launch/test_sandbox.py",
    "render/*",
    "repair/test_cases.py",
    "repair/test_command.py",
    "repair/test_verdict.py",
    "report/*",
]


def pytest_configure(config):
    config.addinivalue_line("markers", "one_torch: CI runs it on the pinned torch only")


@cache
def _starts_a_process(function) -> bool:
    """Whether it names `subprocess`, itself or through the helpers in tests/ that it names."""
    pending, seen = [function], set()
    while pending:
        function = inspect.unwrap(pending.pop())
        if function in seen or not function.__code__.co_filename.startswith(str(TESTS)):
            continue
        seen.add(function)
        codes = [function.__code__]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
            named = [function.__globals__.get(name) for name in code.co_names]
            if any(thing is subprocess for thing in named):
                return True
            pending += filter(inspect.isfunction, named)
    return False


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        file = item.path.relative_to(TESTS).as_posix()
        fixtures = [definitions[-1].func for definitions in item._fixtureinfo.name2fixturedefs.values()]
        starts = any(map(_starts_a_process, filter(inspect.isfunction, [item.function, *fixtures])))
        if file in SLOW_FILES or SLOW_FIXTURES & {*item.fixturenames} or starts:
            item.add_marker("slow")
        if item.get_closest_marker("slow") and any(fnmatch(file, pattern) for pattern in ONE_TORCH_FILES):
            item.add_marker("one_torch")


@pytest.fixture(autouse=True)
def _cheap_collections():
    """A watch ends with a full collection, which would otherwise walk all of torch and of the earlier tests."""
    gc.collect(1)
    gc.freeze()
