"""A check never runs a kernel that works on raw memory, and leaves a Function's own state as it was."""

import cProfile
import ctypes
import random
import subprocess
import sys
import sysconfig
from contextlib import suppress
from functools import partial
from importlib.machinery import ExtensionFileLoader
from importlib.util import module_from_spec, spec_from_loader

import numpy as np
import pytest
import torch
from recorder.rig import assert_unchanged, watched
from torch import nn

import gradblame


def squaring(in_forward=lambda x: None, in_backward=lambda x: None, factor=2):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            in_forward(x)
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            in_backward(grad)
            return factor * ctx.saved_tensors[0] * grad

    return Square


def train(function):
    weight = torch.ones(3, requires_grad=True)
    for _ in range(2):
        weight.grad = None
        function.apply(2 * weight).sum().backward()
    return weight.grad


def assert_steps_aside(kernel, calls):
    """`calls` gives the kernel's hidden count of its calls."""
    for function in (squaring(in_forward=kernel), squaring(in_backward=kernel)):
        before = calls()
        with watched("deep") as session:
            train(function)
        assert (calls() - before, session.result.findings) == (2, [])
        assert [(part.what, part.names) for part in session.result.run.unchecked] == [
            ("custom Functions that call native code", ["Square"])
        ]
        result = gradblame.check_gradients(
            lambda x, function=function: function.apply(x), torch.ones(3).requires_grad_()
        )
        assert (calls() - before, result.ok, result.findings) == (2, False, [])
        assert "UNDECIDED" in str(result) and "native code" in str(result)


COUNT = torch.zeros(1)


def floats(tensor):
    with torch._C.DisableTorchFunction():
        return (ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr())


def by_address(x):
    floats(COUNT)[0] += 1


def by_an_arrays_address(x):
    ctypes.c_float.from_address(COUNT.numpy().ctypes.data).value += 1


def by_dlpack(x):
    address = np.from_dlpack(COUNT).__array_interface__["data"][0]
    ctypes.c_float.from_address(address).value += 1


def with_a_fallback(x):
    with suppress(BaseException):
        by_address(x)


@pytest.mark.parametrize("kernel", [by_address, by_an_arrays_address, by_dlpack, with_a_fallback])
def test_a_kernel_on_raw_memory_is_not_run_again(kernel):
    assert_steps_aside(kernel, COUNT.item)


EXTENSION = """
#include <Python.h>
static long calls;
extern "C" long count(int more) { return calls += more; }
static PyObject *run(PyObject *, PyObject *) { return PyLong_FromLong(++calls); }
static PyMethodDef methods[] = {{"run", run, METH_O, 0}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fused", 0, -1, methods};
PyMODINIT_FUNC PyInit_fused() { return PyModule_Create(&definition); }
"""


def test_nor_is_a_compiled_extension_whose_state_python_cannot_see(tmp_path):
    path = str(tmp_path / "fused.so")
    command = ["g++", "-shared", "-fPIC", "-I", sysconfig.get_path("include"), "-o", path, "-x", "c++", "-"]
    subprocess.run(command, input=EXTENSION, text=True, check=True)
    fused, library = module_from_spec(spec_from_loader("fused", ExtensionFileLoader("fused", path))), ctypes.CDLL(path)

    class Kernels:
        run = staticmethod(partial(fused.run))

    kernels = Kernels()
    for kernel in (lambda x: fused.run(x), lambda x: kernels.run(x), lambda x: library.count(1)):
        assert_steps_aside(kernel, lambda: library.count(0))


def test_a_custom_operator_is_not_run_again_in_a_watch():
    @torch.library.custom_op("gradblame_tests::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        COUNT.add_(1)
        return x.clone()

    before = COUNT.item()
    with watched("deep") as session:
        train(squaring(in_forward=counted))
    assert (COUNT.item() - before, session.result.run.unchecked[0].names) == (2, ["Square"])


def test_a_kernel_outside_any_function_leaves_the_axes_undecided_too():
    layer, before = nn.Linear(2, 2), COUNT.item()
    result = gradblame.check_gradients(lambda x: (by_address(x), layer(x))[1], torch.ones(3, 2), batch_dim=0)
    assert (result.ok, COUNT.item()) == (False, before)
    assert "it is UNDECIDED whether samples are mixed" in str(result)
    assert f"test_native_code.py:{floats.__code__.co_firstlineno + 2}" in str(result)


class Scale:
    calls = 0

    def __init__(self):
        self.largest = torch.zeros(1)

    def through_numpy(self, x):
        self.largest.numpy()[0] += x.detach().numpy().max()
        Scale.calls += 1

    def in_place(self, x):
        self.largest += x.max()
        Scale.calls += 1

    def anew(self, x):
        self.largest = self.largest + x.max()
        Scale.calls += 1


SCALE = Scale()


@pytest.mark.parametrize("place", ["in_forward", "in_backward"])
@pytest.mark.parametrize("how", ["through_numpy", "in_place", "anew"])
def test_running_state_is_left_as_it_was(how, place):
    def program():
        scale = Scale()
        return train(squaring(**{place: getattr(scale, how)})), scale.largest

    assert assert_unchanged(program, "deep") == []
    function, largest, calls = squaring(**{place: getattr(SCALE, how)}), SCALE.largest, Scale.calls
    assert gradblame.check_gradients(lambda x: function.apply(x), torch.ones(3, requires_grad=True)).ok
    assert (SCALE.largest is largest, largest.item(), Scale.calls) == (True, 0, calls)


def fill(out, values):
    out[:] = values


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.array, ctx.factor = x.detach().numpy().copy(), factor
        return torch.from_numpy(np.square(ctx.array) + 0 * np.random.rand() + 0 * random.gauss())

    @staticmethod
    def backward(ctx, grad):
        out = np.zeros_like(ctx.array)
        fill(out, ctx.factor * ctx.array * grad.numpy())
        return torch.from_numpy(out), None


@pytest.mark.parametrize(("factor", "kinds"), [(2, []), (3, ["wrong-backward"])])
def test_numpy_and_pythons_own_library_are_still_checked(factor, kinds):
    x = torch.ones(3, requires_grad=True)
    with watched("deep") as session:
        ThroughNumpy.apply(x, factor).sum().backward()
    assert ([each.kind for each in session.result.findings], session.result.run.unchecked) == (kinds, [])
    result = gradblame.check_gradients(lambda x: ThroughNumpy.apply(x, factor), x)
    assert (result.ok, [each.kind for each in result.findings]) == (not kinds, kinds)


def test_a_profiler_goes_on_after_a_check():
    function, before = squaring(in_forward=by_address), COUNT.item()
    with cProfile.Profile():
        profiler = sys.getprofile()
        assert not gradblame.check_gradients(lambda x: function.apply(x), torch.ones(3, requires_grad=True))
        assert sys.getprofile() is profiler
    assert COUNT.item() == before
