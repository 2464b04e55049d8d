"""Each operator and module of PyTorch's own test tables, in a correct training under `gradblame check`.

It prints every program that is changed by the watch, gets a warning though it has a gradient, or is not called exact.

    python benchmarks/operators.py [NAME...]
"""

from __future__ import annotations

import contextlib
import io
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map_only

from gradblame.replay.audit import Audit
from gradblame.replay.tables import checked_report
from gradblame.session.session import Session
from gradblame.settings import load_options

SAMPLES = 12
# What to call, its arguments, and any weights of its own.
Program = tuple[Callable[..., Any], Any, list[Tensor]]


def is_dense(tensor: object) -> bool:
    return isinstance(tensor, Tensor) and tensor.layout is torch.strided and tensor.numel() > 0


def largest(programs: list[Program]) -> Program:
    return max(programs, key=lambda each: sum(leaf.numel() for leaf in tree_leaves(each[1]) if is_dense(leaf)))


def of_operator(info: Any) -> Program:
    samples = islice(info.sample_inputs("cpu", torch.float32, requires_grad=True), SAMPLES)
    return largest([(info.op, ((each.input, *each.args), each.kwargs), []) for each in samples])


def of_module(info: Any) -> Program:
    samples = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=True, training=True)
    programs = []
    for sample in (each for each in samples[:SAMPLES] if each.forward_input):
        module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
        programs.append((module, (sample.forward_input.args, sample.forward_input.kwargs), [*module.parameters()]))
    return largest(programs)


def train(make: Callable[[], Program]) -> Callable[[], list[float]]:
    torch.manual_seed(0)
    function, arguments, weights = make()
    gain = torch.nn.Parameter(torch.ones(()))
    optimizer = torch.optim.SGD([gain, *weights], lr=1e-6)

    def run() -> list[float]:
        losses = []
        for _ in range(3):
            args, kwargs = tree_map_only(Tensor, lambda x: gain * x if x.requires_grad else x, data)
            results = [each for each in tree_leaves(function(*args, **kwargs)) if is_dense(each) and each.requires_grad]
            loss = sum((each.abs() + 1).log().sum() for each in results)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses += [loss.item(), gain.grad.item()]
        return losses

    data = tree_map_only(Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), arguments)
    return run


def programs() -> Iterator[tuple[str, Callable[[], Program]]]:
    for info in op_db:
        if info.supports_autograd and torch.float32 in info.supported_backward_dtypes("cpu"):
            yield info.full_name, partial(of_operator, info)
    for info in module_db:
        yield info.name, partial(of_module, info)


def verdict(make: Callable[[], Program]) -> tuple[str, str]:
    try:
        plain = train(make)()
    except Exception:
        return "doesn't train in plain PyTorch", ""
    if not torch.tensor(plain).isfinite().all():
        return "doesn't train in plain PyTorch", ""
    run = train(make)
    session = Session(load_options(level="deep", script=__file__), more=[Audit])
    with contextlib.redirect_stderr(io.StringIO()):
        session.start()
        try:
            watched: object = run()
        except Exception as error:
            watched = error
        report = checked_report(session, "finished")
    if watched != plain:
        return "changed", f"{plain} became {watched!r}"
    if report.run.internal_errors:
        return "internal error", "run it with GRADBLAME_RAISE=1"
    if alarms := [each.message for each in report.findings if each.severity != "note"]:
        return ("warned", alarms[0]) if any(plain[1::2]) else ("warned of a gradient that is zero", "")
    if report.stops:
        return "stop-gradient", report.stops[0].text
    if not report.is_wholly_checked:
        return "not checked", "; ".join(each.reason for each in report.replayed.not_checked) or str(
            report.run.unchecked
        )
    return "exact", ""


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    counts: Counter[str] = Counter()
    for name, make in programs():
        if name in (sys.argv[1:] or [name]):
            outcome, detail = verdict(make)
            counts[outcome] += 1
            if detail:
                print(f"{name}: {outcome}: {detail}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
