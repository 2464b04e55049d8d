"""Runs commands as `fix`, `record` and `diff` do."""

import os
import platform
import stat
import sys
import tempfile
import textwrap

from support import python

from gradblame.launch.rerun.runner import Runner
from gradblame.settings import Options, Permissions

# On x86-64 and ARM64.
_NUMBERS = {
    "ptrace": (101, 117),
    "unshare": (272, 97),
    "process_vm_readv": (310, 270),
    "landlock_create_ruleset": (444, 444),
}
_WITH_A_FILTER = """
import ctypes, os, struct, sys
program = [(0x20, 0, 0, 0)]
for number in {numbers}:
    program += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | {error})]
program.append((0x06, 0, 0, 0x7FFF0000))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
prctl = ctypes.CDLL(None).prctl
assert not prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))
assert not prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(program), ctypes.addressof(code)))
os.execv(sys.executable, [sys.executable, "-m", "gradblame", *sys.argv[1:]])
"""


def rerun(folder, command, overlay=None, **permissions):
    """The `Rerun`, and the command's stdout."""
    options = Options(program=("--", *command), folder=str(folder))
    with Runner(Permissions(**permissions)) as runner, tempfile.TemporaryFile("w+") as stdout:
        done = runner.run(options, overlay=overlay, stdout=stdout, deadline=120)
        stdout.seek(0)
        return done, stdout.read()


def python_in_sandbox(folder, script, **permissions):
    done, stdout = rerun(folder, [sys.executable, "-c", textwrap.dedent(script)], **permissions)
    assert done.status == 0, done.said
    return stdout


def without_system_calls(folder, names, error, arguments):
    """Run gradblame as in a container whose seccomp profile forbids these calls."""
    numbers = [_NUMBERS[name][platform.machine() == "aarch64"] for name in names]
    return python(folder, "-c", _WITH_A_FILTER.format(numbers=numbers, error=error), *arguments)


def fingerprint(folder):
    """All that can be seen of what is in a folder. Making and removing a scratch folder changes its parent's time."""
    found = {}
    for path in folder.rglob("*"):
        status = os.lstat(path)
        is_scratch = path.name == "scratch"
        found[path] = (
            status.st_mode,
            is_scratch or status.st_mtime_ns,
            stat.S_ISREG(status.st_mode) and path.read_bytes(),
        )
    return found
