"""A script or module, started and ended as `python` would do it."""

from __future__ import annotations

import builtins
import gc
import marshal
import os
import runpy
import signal
import sys
import threading
import zipimport
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from importlib.util import MAGIC_NUMBER
from types import ModuleType, TracebackType
from typing import Any, NoReturn

from gradblame.compat import imports
from gradblame.launch.clashes import give_way_to

# The exit status of a process that Ctrl-C ended, as `subprocess` gives it.
INTERRUPTED = -2
_OWN_FILES = (__file__, imports.__file__)
# What `python -m` itself calls. The public `run_module` would undo `__main__` before atexit handlers run.
_RUNPY: Any = runpy


class ProgramError(Exception):
    """The program can't be started. Its text is one line, fit to show."""


def run_program(program: Sequence[str]) -> BaseException | None:
    """Run `SCRIPT ARGS...` or `-m MODULE ARGS...` as `__main__`, which it then stays. Returns what it raised."""
    is_module = program[0] == "-m"
    # Python makes the path absolute but doesn't normalise it.
    path = os.getcwd() if is_module else os.path.join(os.getcwd(), program[0])
    is_archive = not is_module and _is_archive(path)
    main = _new_main(program, path if is_module or is_archive else os.path.dirname(os.path.realpath(path)), is_archive)
    try:
        if is_module or is_archive:
            _RUNPY._run_module_as_main(program[1] if is_module else "__main__", is_module)
        else:
            exec(_load(path, main), vars(main))
    except BaseException as error:
        if isinstance(error, SystemExit) and isinstance(error.__context__, _RUNPY._Error):
            raise ProgramError(str(error.__context__)) from None
        error.__traceback__ = _without_runner(error.__traceback__)
        return error
    return None


def announce(error: BaseException | None) -> int:
    """Print what Python prints for a program that ends with `error`, and give its exit status."""
    with suppress(Exception):
        sys.stdout.flush()
    if error is None:
        return 0
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            # The system keeps only one byte. So do we, or `sys.exit(-2)` would look like INTERRUPTED.
            return (error.code or 0) & 0xFF
        _say(error.code)
        return 1
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    if sys.version_info >= (3, 12):
        sys.last_exc = error
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as request:
        return announce(request)
    except BaseException as failure:
        failure.__traceback__ = _without_runner(failure.__traceback__)
        for title, shown in (("Error in sys.excepthook:", failure), ("\nOriginal exception was:", error)):
            _say(title)
            sys.__excepthook__(type(shown), shown, shown.__traceback__)
    return INTERRUPTED if type(error) is KeyboardInterrupt else 1


def flush_streams() -> None:
    """For a process that will be killed, or end by `os._exit`."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def wait_for_threads() -> None:
    """A program is not over until its threads are, and they may be the ones that train."""
    if any(not thread.daemon for thread in threading.enumerate() if thread is not threading.current_thread()):
        # A plain join would wait for ever on an idle thread pool; this tells the pools to end first.
        threading._shutdown()  # type: ignore[attr-defined]


@contextmanager
def no_collection() -> Iterator[None]:
    """Our imports would start a full garbage collection over all of torch, which doubles our start-up time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def leave(status: int) -> NoReturn:
    """Exit with this status. A negative one is the signal to die of, as the command did."""
    if status == INTERRUPTED:
        # Python then runs its exit handlers and dies of SIGINT, which tells a shell to stop its loop.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    if status < 0:
        import resource

        # Only the command may leave a core file.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


def _is_archive(path: str) -> bool:
    """Whether this is a folder or a zip file, of which Python runs the `__main__.py`."""
    with suppress(zipimport.ZipImportError):
        return os.path.isdir(path) or bool(zipimport.zipimporter(path))
    return False


def _new_main(program: Sequence[str], folder: str, is_archive: bool) -> ModuleType:
    """Set up `sys.argv`, `sys.path` and an empty `__main__`, as Python does for this program."""
    interpreter = sys.orig_argv[: max(len(sys.orig_argv) - len(sys.argv), 1)]
    sys.orig_argv = [*(word for word in interpreter if word != "-m"), *program]
    sys.argv = ["-m", *program[2:]] if program[0] == "-m" else list(program)
    if is_archive or not sys.flags.safe_path:
        sys.path[: 0 if sys.flags.safe_path else 1] = [folder]
        give_way_to(folder)
    main = sys.modules["__main__"] = ModuleType("__main__")
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    vars(main).update(__loader__=BuiltinImporter, __builtins__=builtins)
    return main


def _load(path: str, main: ModuleType) -> Any:
    with open(path, "rb") as file:
        data = file.read()
    is_compiled = data.startswith(MAGIC_NUMBER)
    loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    return marshal.loads(data[16:]) if is_compiled else compile(data, path, "exec", dont_inherit=True)


def _without_runner(traceback: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    while traceback is not None:
        if traceback.tb_frame.f_code.co_filename not in _OWN_FILES:
            kept.append(traceback)
        else:
            # Python hides importlib's frames only where no import hook interrupts them.
            while kept and kept[-1].tb_frame.f_code.co_filename.startswith("<frozen importlib"):
                kept.pop()
        traceback = traceback.tb_next
    for entry in reversed(kept):
        entry.tb_next, traceback = traceback, entry
    return traceback


def _say(message: object) -> None:
    with suppress(Exception):
        sys.stderr.write(f"{message}\n")
