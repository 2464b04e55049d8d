import gc
import os
import signal
from fnmatch import fnmatch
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
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS / "startup")]))
# These get the marker `slow`, as if they carried it themselves. `*` stands for the rest of a name.
SLOW = [
    "compare/test_figures.py::*",
    "compare/test_files.py::test_a_recording_of_the_first_release_*",
    "compare/test_files.py::test_a_released_recording_is_the_same_*",
    "compare/test_lesson.py::*",
    "compare/test_precision.py::*",
    "compare/test_unchanged.py::*",
    "frontends/test_cli.py::*",
    "frontends/test_ipython.py::test_terminal_ipython_*",
    "frontends/test_pytest_plugin.py::*",
    "graph/test_depth.py::*",
    "integration/test_compile.py::*",
    "integration/test_distributed.py::test_a_fault_on_both_ranks_*",
    "integration/test_distributed.py::test_correct_runs_*",
    "launch/*",
    "recorder/test_checksums.py::test_on_a_device_*",
    "render/test_html.py::test_a_hundred_thousand_nodes_*",
    "render/test_html.py::test_source_text_*",
    "render/test_html.py::test_the_story_stands_*",
    "render/test_printer.py::test_a_closed_stderr_*",
    "render/test_printer.py::test_a_full_disk_*",
    "render/test_printer.py::test_an_ascii_stderr_*",
    "repair/test_command.py::*",
    "repair/test_edits.py::test_git_applies_*",
    "repair/test_trials.py::*",
    "repair/test_verdict.py::*",
    "report/test_files.py::test_a_write_that_runs_out_of_room_*",
    "report/test_released.py::test_the_command_*",
    "session/test_session.py::test_a_bug_while_pytorch_imports_dynamo_*",
    "verify/test_native_code.py::test_nor_is_a_compiled_extension_*",
    "verify/test_on_device.py::*",
    "verify/test_sound_models.py::test_memcnns_*",
]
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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        file = item.path.relative_to(TESTS).as_posix()
        if any(fnmatch(f"{file}::{item.name}", pattern) for pattern in SLOW):
            item.add_marker("slow")
        if item.get_closest_marker("slow") and any(fnmatch(file, pattern) for pattern in ONE_TORCH_FILES):
            item.add_marker("one_torch")


@pytest.fixture(autouse=True)
def _cheap_collections():
    """A watch ends with a full collection, which would otherwise walk all of torch and of the earlier tests."""
    gc.collect(1)
    gc.freeze()
