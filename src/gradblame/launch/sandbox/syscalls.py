"""The system calls that the sandbox looks at, and the seccomp filter that stops a program at each of them."""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import struct
from typing import NamedTuple

# Each row has the call's numbers on x86-64 and ARM64, the action that handles it, and its arguments. A `link` is a
# path whose last symbolic link is not followed, `at` is a set of AT_* flags, and `_` is of no interest.
_TABLE = """
open               2    -  open      path flags
openat           257   56  open      dir path flags
creat             85    -  open      path
stat               4    -  look      path
lstat              6    -  look      link
newfstatat       262   79  look      dir path _ at
statx            332  291  look      dir path at
access            21    -  look      path
faccessat        269   48  look      dir path
faccessat2       439  439  look      dir path _ at
statfs           137   43  look      path
chdir             80   49  look      path
getxattr         191    8  look      path
lgetxattr        192    9  look      link
listxattr        194   11  look      path
llistxattr       195   12  look      link
inotify_add_watch 254  27  look      _ path
readlink          89    -  readlink  link buffer size
readlinkat       267   78  readlink  dir link buffer size
getcwd            79   17  getcwd    buffer size
getdents          78    -  listdir   fd buffer size
getdents64       217   61  listdir   fd buffer size
execve            59  221  execute   path argv
execveat         322  281  execute   dir path argv _ at
mkdir             83    -  make      link
mkdirat          258   34  make      dir link
mknod            133    -  make      link
mknodat          259   33  make      dir link
symlink           88    -  make      _ link
symlinkat        266   36  make      _ dir link
link              86    -  link      link new
linkat           265   37  link      dir link newdir new at
rename            82    -  rename    link new
renameat         264   38  rename    dir link newdir new
renameat2        316  276  rename    dir link newdir new flags
unlink            87    -  remove    link
unlinkat         263   35  remove    dir link at
rmdir             84    -  remove    link
truncate          76   45  truncate  path size
chmod             90    -  describe  path
fchmod            91   52  describe  fd
fchmodat         268   53  describe  dir path
fchmodat2        452  452  describe  dir path _ at
chown             92    -  describe  path
fchown            93   55  describe  fd
lchown            94    -  describe  link
fchownat         260   54  describe  dir path _ _ at
utime            132    -  describe  path
utimes           235    -  describe  path
futimesat        261    -  describe  dir path
utimensat        280   88  describe  dir path _ at
setxattr         188    5  describe  path
lsetxattr        189    6  describe  link
fsetxattr        190    7  describe  fd
removexattr      197   14  describe  path
lremovexattr     198   15  describe  link
fremovexattr     199   16  describe  fd
write              1   64  write     fd buffer size
writev            20   66  write     fd
pwrite64          18   68  write     fd
pwritev          296   70  write     fd
pwritev2         328  287  write     fd
sendfile          40   71  write     fd
splice           275   76  write     _ _ fd
copy_file_range  326  285  write     _ _ fd
ftruncate         77   46  write     fd
fallocate        285   47  write     fd
mmap               9  222  mmap      _ _ protection flags fd
fcntl             72   25  control   fd command lock
flock             73   32  control   fd
socket            41  198  socket    family type
bind              49  200  bind      fd address length
connect           42  203  connect   fd address length
sendto            44  206  send      fd buffer size _ address length
sendmsg           46  211  send      fd message
sendmmsg         307  269  send      fd message count
kill              62  129  signal    pid signal
tkill            200  130  signal    pid signal
tgkill           234  131  signal    pid _ signal
rt_sigqueueinfo  129  138  signal    pid signal
mount            165   40  refuse
umount2          166   39  refuse
move_mount       429  429  refuse
mount_setattr    442  442  refuse
pivot_root       155   41  refuse
chroot           161   51  refuse
setns            308  268  refuse
open_by_handle_at 304 265  refuse
lseek              8   62  none
"""
# We answer that the kernel lacks pidfd_send_signal, io_uring_setup, openat2 and all calls newer than this table.
# Programs must expect that, and then use the calls above.
_ABSENT, _NEWEST = (424, 425, 437), 462
# The filter's name for each kind of machine.
_MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
MACHINE = platform.machine()
IS_SUPPORTED = platform.system() == "Linux" and MACHINE in _MACHINES

AT_EMPTY_PATH, _MAP_SHARED = 0x1000, 1
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER_MODE = 38, 22, ctypes.c_ulong(2)
libc = ctypes.CDLL(None, use_errno=True)


class Syscall(NamedTuple):
    name: str
    number: int
    action: str
    # The position of each argument.
    arguments: dict[str, int]


def _read_table() -> dict[str, Syscall]:
    found = {}
    for row in _TABLE.strip().splitlines():
        name, intel, arm, action, *arguments = row.split()
        number = arm if MACHINE == "aarch64" else intel
        if number != "-":
            found[name] = Syscall(name, int(number), action, {each: at for at, each in enumerate(arguments)})
    return found


SYSCALLS = _read_table()


def install_filter() -> None:
    """From now on this process, and all that it starts, stop for their tracer at the calls in the table."""
    load, if_equal, if_above, if_any_bit, answer = 0x20, 0x15, 0x25, 0x45, 0x06
    allow, trace, absent = ((answer, 0, 0, each) for each in (0x7FFF0000, 0x7FF00000, 0x50000 | errno.ENOSYS))

    def by_flag(position: int, flag: int) -> list[tuple[int, int, int, int]]:
        """Goes on to the next instruction if the argument has the flag, and otherwise to the one after it."""
        return [(load, 0, 0, 16 + 8 * position), (if_any_bit, 0, 1, flag)]

    # An instruction is an operation, how far to jump if it holds and if it doesn't, and a value.
    program = [(load, 0, 0, 4), (if_equal, 1, 0, _MACHINES[MACHINE]), absent, (load, 0, 0, 0)]
    program += [(if_above, 0, 1, _NEWEST), absent]
    for number in _ABSENT:
        program += [(if_equal, 0, 1, number), absent]
    for call in SYSCALLS.values():
        if call.action == "look" and "at" in call.arguments:
            # This is how the C library does `fstat`, which is frequent and needs no help.
            steps = [*by_flag(call.arguments["at"], AT_EMPTY_PATH), allow, trace]
        elif call.action == "mmap":
            steps = [*by_flag(call.arguments["flags"], _MAP_SHARED), trace, allow]
        else:
            steps = [allow if call.action == "none" else trace]
        program += [(if_equal, 0, len(steps), call.number), *steps]
    program.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    checked(libc.prctl(_SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(program), ctypes.addressof(code))))


def give_up_privileges() -> None:
    """`sudo` no longer works after this. Only then may a user other than root install a filter."""
    checked(libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def checked(result: int) -> int:
    """The result of a function of the C library, which gives -1 for an error."""
    if result == -1:
        raise fail(ctypes.get_errno())
    return result


def fail(code: int) -> OSError:
    return OSError(code, os.strerror(code))
