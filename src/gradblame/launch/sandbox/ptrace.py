"""Follows a process and all that it starts, and lets a handler change or answer their system calls."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import signal
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradblame.launch.sandbox.syscalls import MACHINE, SYSCALLS, Syscall, checked, fail, libc

_CONTINUE, _UNTIL_RETURN, _SIGNAL_INFO = 7, 24, 0x4202
_GET_REGISTERS, _SET_REGISTERS, _SEIZE, _LISTEN = 0x4204, 0x4205, 0x4206, 0x4208
# Mark the stops at system calls; follow fork, vfork, clone, exec and seccomp; and kill all if the tracer dies.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_EXEC_EVENT, _SECCOMP_EVENT, _STOP_EVENT = 4, 7, 128
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_ALL_CHILDREN = 0x40000000
_GENERAL_REGISTERS, _ARM_SYSCALL_REGISTER = 1, 0x404
_SCRATCH_BYTES = 1 << 18
_LONGEST_PATH = 4096
_BY_NUMBER = {each.number: each for each in SYSCALLS.values()}
_ptrace = ctypes.CFUNCTYPE(*[ctypes.c_long] * 5, use_errno=True)


class _Layout(NamedTuple):
    """Where the kernel keeps each register."""

    size: int
    number: int
    arguments: tuple[int, ...]
    result: int
    counter: int
    instruction_bytes: int


_IS_ARM = MACHINE == "aarch64"
_LAYOUT = _Layout(34, 8, (0, 1, 2, 3, 4, 5), 0, 32, 4) if _IS_ARM else _Layout(27, 15, (14, 13, 12, 7, 9, 8), 10, 16, 2)


@dataclass
class _Thread:
    # Its process.
    pid: int
    # Memory of ours in that process, for changed arguments. The stack won't do: Go's stacks are too small.
    scratch: int = 0
    # The call that it is making, if we must stop it again when that returns.
    call: StoppedCall | None = None


class StoppedCall:
    """A system call that a thread is about to make. `call["flags"]` is an argument, named as in the table.

    To fail the call, raise OSError. The program gets its registers back as they were.
    """

    def __init__(self, tid: int, thread: _Thread, registers: list[int]) -> None:
        self.tid, self.pid = tid, thread.pid
        self.syscall: Syscall = _BY_NUMBER[registers[_LAYOUT.number]]
        self.registers = registers
        self.number = self.syscall.number
        self.values = [registers[each] for each in _LAYOUT.arguments]
        # If it is set, the call is not made, and returns this.
        self.answer: int | None = None
        # Gets the call's result, and returns the one that the program sees.
        self.afterwards: Callable[[int], int] | None = None
        self.is_changed = False
        self._texts: dict[str, str] = {}
        # On old kernels and under gVisor, the thread stops once more before the call.
        self.has_begun = False
        self._free, self._end = thread.scratch, thread.scratch + _SCRATCH_BYTES

    def __contains__(self, name: str) -> bool:
        return name in self.syscall.arguments

    def __getitem__(self, name: str) -> int:
        return self.values[self.syscall.arguments[name]]

    def __setitem__(self, name: str, value: int) -> None:
        self.values[self.syscall.arguments[name]], self.is_changed = value, True

    def integer(self, name: str, default: int = 0) -> int:
        """An argument of C's type `int`, of whose register only the lower half counts."""
        return ctypes.c_int(self[name]).value if name in self else default

    def become(self, name: str, *values: int) -> None:
        """Make another call in place of this one."""
        self.number, self.is_changed = SYSCALLS[name].number, True
        self.values[: len(values)] = values

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._access_memory(os.pread, size, address))

    def write(self, address: int, data: bytes) -> None:
        self._access_memory(os.pwrite, data, address)

    def answer_with(self, data: bytes) -> None:
        """As `getcwd` and `readlink` do: fill the buffer, and return the length."""
        self.write(self["buffer"], data)
        self.answer = len(data)

    def text(self, name: str) -> str:
        if name not in self._texts:
            data, end, _ = self.read(self[name], _LONGEST_PATH).partition(b"\0")
            if not end:
                raise fail(errno.ENAMETOOLONG)
            self._texts[name] = os.fsdecode(data)
        return self._texts[name]

    def copy_in(self, data: bytes | str) -> int:
        """The address of a copy in the program's memory, which lasts as long as the call."""
        content = os.fsencode(data) + b"\0" if isinstance(data, str) else data
        address, self._free = self._free, self._free + (len(content) + 8) // 8 * 8
        if self._free > self._end:
            raise fail(errno.E2BIG)
        self.write(address, content)
        return address

    def opened(self, descriptor: int) -> str:
        """What a descriptor is open on: a path, or a name such as `socket:[123]`."""
        try:
            return os.readlink(f"/proc/{self.tid}/fd/{descriptor}")
        except FileNotFoundError:
            raise fail(errno.EBADF) from None

    def _access_memory(self, function: Callable[..., Any], *arguments: object) -> Any:
        memory = os.open(f"/proc/{self.tid}/mem", os.O_RDWR)
        try:
            return function(memory, *arguments)
        except (OSError, OverflowError):
            raise fail(errno.EFAULT) from None
        finally:
            os.close(memory)


class Tracer:
    """`on_call` handles each call that the filter stops. `on_fault` gets the thread and address of a SIGSEGV."""

    def __init__(self, on_call: Callable[[StoppedCall], None], on_fault: Callable[[int, int], None]) -> None:
        self._on_call, self._on_fault = on_call, on_fault
        self._threads: dict[int, _Thread] = {}
        self._is_ending = False
        self._stops_before_calls = False
        self._ptrace = _ptrace(("ptrace", libc))
        self._buffer: ctypes.Array[Any] = (ctypes.c_int64 * _LAYOUT.size)()
        self._vector = (ctypes.c_uint64 * 2)()

    @property
    def processes(self) -> set[int]:
        return {thread.pid for thread in list(self._threads.values())}

    def follows(self, tid: int) -> bool:
        # A new process may be signalled before we have heard of it.
        with suppress(OSError):
            return tid in self._threads or (tid > 0 and _status(tid, b"TracerPid:") == os.getpid())
        return False

    def attach(self, pid: int) -> None:
        checked(self._ptrace(_SEIZE, pid, 0, _OPTIONS))
        self._threads[pid] = _Thread(pid)

    def kill_all(self) -> None:
        """Safe from any thread. `follow` then returns."""
        self._is_ending = True
        for pid in self.processes:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def follow(self, on_exit: Callable[[int, int], None]) -> None:
        """Until no process is left. `on_exit` gets the id and wait status of each thread that ends."""
        while True:
            try:
                tid, status = os.waitpid(-1, _ALL_CHILDREN)
            except ChildProcessError:
                return
            if not os.WIFSTOPPED(status):
                self._threads.pop(tid, None)
                on_exit(tid, status)
                continue
            # Another thread may kill this one at any moment.
            with suppress(ProcessLookupError, FileNotFoundError):
                self._stopped(tid, os.WSTOPSIG(status), status >> 16)

    def _stopped(self, tid: int, number: int, event: int) -> None:
        if tid not in self._threads or event == _EXEC_EVENT:
            self._threads[tid] = _Thread(_status(tid, b"Tgid:"))
        thread, request, passed_on = self._threads[tid], _CONTINUE, 0
        if self._is_ending:
            os.kill(tid, signal.SIGKILL)
        elif event == _SECCOMP_EVENT:
            self._begin(tid, thread)
        elif number == _SYSCALL_STOP:
            self._end(tid, thread)
        elif event == _STOP_EVENT and number != signal.SIGTRAP:
            # The program has been stopped, as by SIGSTOP, and must stay so.
            request = _LISTEN
        elif not event:
            passed_on = number
            if number == signal.SIGSEGV:
                info = ctypes.create_string_buffer(128)
                checked(self._ptrace(_SIGNAL_INFO, tid, 0, ctypes.addressof(info)))
                self._on_fault(tid, struct.unpack_from("16xQ", info)[0])
        checked(self._ptrace(_UNTIL_RETURN if thread.call else request, tid, 0, passed_on))

    def _begin(self, tid: int, thread: _Thread) -> None:
        call = StoppedCall(tid, thread, self._registers(tid))
        if not thread.scratch:
            protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            call.become("mmap", 0, _SCRATCH_BYTES, protection, flags, -1, 0)
        else:
            try:
                self._on_call(call)
            except OSError as error:
                call.answer = -(error.errno or errno.EIO)
        registers = list(call.registers)
        if call.answer is not None:
            registers[_LAYOUT.result] = call.answer
            self._set_registers(tid, registers, -1)
            return
        if call.is_changed:
            for position, value in zip(_LAYOUT.arguments, call.values, strict=True):
                registers[position] = value
            self._set_registers(tid, registers, call.number)
        if call.is_changed or call.afterwards:
            thread.call = call

    def _end(self, tid: int, thread: _Thread) -> None:
        call, result = thread.call, self._registers(tid)[_LAYOUT.result]
        assert call is not None
        if not thread.scratch and result in (0, -errno.ENOSYS):
            # `mmap` returns neither, so it has not run yet.
            self._stops_before_calls = True
        if self._stops_before_calls and not call.has_begun:
            call.has_begun = True
            return
        thread.call, registers = None, list(call.registers)
        if not thread.scratch and result > 0:
            # Back to the call that the thread wanted to make.
            thread.scratch = result
            registers[_LAYOUT.counter] -= _LAYOUT.instruction_bytes
            result = registers[0] if _IS_ARM else call.syscall.number
        elif call.afterwards and thread.scratch:
            try:
                result = call.afterwards(result)
            except OSError as error:
                result = -(error.errno or errno.EIO)
        registers[_LAYOUT.result] = result
        self._set_registers(tid, registers, call.syscall.number)

    def _registers(self, tid: int) -> list[int]:
        self._transfer(_GET_REGISTERS, tid, _GENERAL_REGISTERS, self._buffer)
        return self._buffer[:]

    def _set_registers(self, tid: int, registers: list[int], number: int) -> None:
        self._buffer[:] = registers
        if number >= 0 or not _IS_ARM:
            self._buffer[_LAYOUT.number] = number
        self._transfer(_SET_REGISTERS, tid, _GENERAL_REGISTERS, self._buffer)
        if _IS_ARM:
            self._transfer(_SET_REGISTERS, tid, _ARM_SYSCALL_REGISTER, (ctypes.c_int * 1)(number))

    def _transfer(self, request: int, tid: int, which: int, data: ctypes.Array[Any]) -> None:
        self._vector[:] = [ctypes.addressof(data), ctypes.sizeof(data)]
        checked(self._ptrace(request, tid, which, ctypes.addressof(self._vector)))


def _status(tid: int, field: bytes) -> int:
    with open(f"/proc/{tid}/status", "rb") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))
