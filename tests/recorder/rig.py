"""Runs a program watched and unwatched, and takes down all that the program could notice."""

import gc
import importlib.util
import random
import resource
import sys
import threading
import traceback
import warnings
from contextlib import contextmanager, nullcontext
from itertools import zip_longest

import pytest
import torch
from torch import nn
from torch.autograd.variable import VariableMeta

from gradblame.compat.operations import OpKind, describe
from gradblame.session.ending import clean_traceback
from gradblame.session.session import Session
from gradblame.settings import Options
from gradblame.source.ownership import PACKAGE_FOLDER

at_each_level = pytest.mark.parametrize("level", ["light", "normal", "deep"])


def each_of(*functions, name="program"):
    return pytest.mark.parametrize(name, functions, ids=lambda function: function.__name__)


@contextmanager
def watched(level="normal", **options):
    """As `gradblame.watch()`, with every option and no printing. Leaves the report in `session.result`."""
    session = Session(Options(level=level, **options))
    # A watch searches the heap for optimizers. That is slow here, and would find those of earlier tests.
    gc.freeze()
    try:
        session.start()
    finally:
        gc.unfreeze()
    try:
        yield session
    except BaseException as error:
        session.explain(error)
        session.result = session.stop(session.stopped_by or "exception")
        clean_traceback(error)
        raise
    else:
        session.result = session.stop("finished")
    finally:
        if not hasattr(session, "result"):
            session.stop("exception")


def bits(value):
    """Plain data that is equal only for tensors that agree bit for bit."""
    if isinstance(value, dict):
        return {key: bits(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [bits(each) for each in value]
    if isinstance(value, float):
        return value.hex()
    if not isinstance(value, torch.Tensor):
        return value
    flat = value.detach().as_subclass(torch.Tensor).resolve_conj().contiguous().reshape(-1)
    return type(value), value.dtype, value.shape, value.requires_grad, flat.view(torch.uint8).numpy().tobytes()


def outcome(program, context=None):
    torch.manual_seed(0)
    random.seed(0)
    seen = {"result": None, "error": None, "frames": None}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with context or nullcontext() as session:
                result = program()
            seen["result"] = bits(result)
        except Exception as error:
            seen["error"] = type(error), str(error)
            seen["frames"] = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    seen["warnings"] = [(each.category, str(each.message), each.filename, each.lineno) for each in caught]
    return seen | {"random": (bits(torch.get_rng_state()), random.getstate())}, session


def first_difference(seen, plain):
    if isinstance(seen, list | tuple) and isinstance(plain, list | tuple):
        pairs = zip_longest(seen, plain)
        return next(first_difference(one, other) for one, other in pairs if one != other)
    return f"{seen!r:.2000} instead of {plain!r:.2000}"


def assert_unchanged(program, level="normal", raises=False, **options):
    """Returns the watch's findings."""
    runs = []
    # All from one line, as anomaly mode quotes the stack. PyTorch gives some warnings only once, so then run again.
    for context in (None, None, watched(level, **options)):
        if context or not runs or runs[0][0]["warnings"]:
            runs.append(outcome(program, context))
    (plain, _), (seen, session) = runs[-2:]
    assert (plain["error"] is not None) == raises, plain["error"]
    for aspect in ("error", "frames", "warnings", "result", "random"):
        assert seen[aspect] == plain[aspect], f"{aspect}: {first_difference(seen[aspect], plain[aspect])}"
    return session.result.findings


_FREE = (OpKind.NOTHING, OpKind.VIEW, OpKind.EXPOSE, OpKind.ALLOCATE)
# These touch only what they are told to.
_SPARING = ("index_copy_", "scatter_", "resolve_conj")


@contextmanager
def counting():
    """The names and sizes of the tensor methods that gradblame calls, but for those that touch no element."""
    calls = []

    def note(frame, event, function):
        tensor = getattr(function, "__self__", None) if event == "c_call" else None
        is_ours = isinstance(tensor, torch.Tensor) and frame.f_code.co_filename.startswith(PACKAGE_FOLDER)
        if is_ours and describe(function).kind not in _FREE and function.__name__ not in _SPARING:
            with torch._C.DisableTorchFunction():
                calls.append((function.__name__, tensor.numel()))

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        yield calls
    finally:
        sys.setprofile(before)


def function_modes():
    return torch.overrides._get_current_function_mode_stack()


def global_state():
    """Whatever a watch might patch, hook or switch."""
    optimizers, modules = sys.modules["torch.optim.optimizer"], torch.nn.modules.module
    owners = [torch, torch.autograd, torch.autograd.graph, torch.overrides, torch.fx.traceback, torch.utils]
    owners += [torch.Tensor, VariableMeta, torch.autograd.Function, torch.autograd.graph.saved_tensors_hooks]
    owners += [torch.optim.Optimizer, nn.Module, nn.MultiheadAttention, nn.TransformerEncoder]
    owners += [nn.TransformerEncoderLayer, sys.modules["torch._dynamo.eval_frame"].OptimizeContext]
    state = {(owner.__name__, name): id(value) for owner in owners for name, value in vars(owner).items()}
    state = {key: value for key, value in state.items() if key[1] != "__warningregistry__"}
    for owner in (optimizers, modules):
        state |= {
            name: list(hooks) for name, hooks in vars(owner).items() if name.endswith("_hooks") and "global" in name
        }
    return state | {
        "modes": function_modes(),
        "anomaly": (torch._C.is_anomaly_enabled(), torch._C.is_anomaly_check_nan_enabled()),
        "tracing": (sys.gettrace(), sys.getprofile(), threading.gettrace(), threading.getprofile()),
        "importers": list(sys.meta_path),
        "warnings": list(warnings.filters),
        "stack": resource.getrlimit(resource.RLIMIT_STACK),
        "notes on a new node": dict((torch.ones(1, requires_grad=True) * 2).grad_fn.metadata),
    }


@contextmanager
def leaving_no_trace():
    # The first optimizer imports Dynamo, which patches PyTorch itself.
    train(1)
    before = global_state()
    yield
    after = global_state()
    assert [key for key in before | after if before.get(key) != after.get(key)] == []


def train(steps=3):
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Dropout(0.2), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


def descend(steps=3):
    """Training with no optimizer, so that steps end inside `backward`."""
    weight = torch.randn(3, requires_grad=True)
    for _ in range(steps):
        weight.grad = None
        weight.square().sum().backward()
        with torch.no_grad():
            weight -= 0.1 * weight.grad
    return weight


def pass_twice():
    loss = torch.ones(2, requires_grad=True).exp().sum()
    loss.backward()
    loss.backward()


def load(path):
    """Import a file, leaving `sys.modules` alone."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module
