"""Measure `gradblame check`.

    python benchmarks/check.py architectures [NAME...]   which are wholly replayed, and every row that they get
    python benchmarks/check.py planted [--seed N]        are cuts that are planted in them found, on their line?
    python benchmarks/check.py cost                      CPU time and peak memory on GPT-2 small, against plain

A cut is planted by a forward hook on a module that is drawn at random. Its true effect is that on the first gradient.
"""

from __future__ import annotations

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from zoo import ARCHITECTURES

from gradblame.replay.audit import Audit
from gradblame.replay.tables import checked_report
from gradblame.report.model import Report
from gradblame.session.session import Session, Stop
from gradblame.settings import Options

# One line each, so that a row's line tells which it is.
CUTS: list[Callable[[Tensor], Tensor]] = [
    lambda x: x.detach(),
    lambda x: 0.5 * x + 0.5 * x.data,
    lambda x: 0.9 * x + 0.1 * torch.from_numpy(x.detach().numpy().copy()),
    lambda x: 0.5 * x + 0.5 * torch.tensor(x.tolist()),
    lambda x: x * x.norm() / x.norm().item(),
]
GPT2 = """
import os, resource, sys, time, torch, transformers
torch.set_num_threads(1)
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
start = time.process_time()
for step in range(3):
    ids = torch.randint(50257, (2, 256))
    optimizer.zero_grad()
    model(ids, labels=ids).loss.backward()
    optimizer.step()
print("figures", time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=sys.stderr)
"""


def checked(train: Callable[[], object]) -> Report:
    session = Session(Options(level="deep", steps=3, script=__file__), more=[Audit])
    seed_all()
    session.start()
    try:
        train()
    except Stop:
        pass
    finally:
        report = checked_report(session, "steps")
    return report


def seed_all() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def architectures(names: list[str]) -> int:
    replayed = alarms = 0
    for name in names:
        report = checked(ARCHITECTURES[name])
        assert report.replayed is not None
        replayed += bool(report.replayed.steps) and report.replayed.steps == report.replayed.trusted_steps
        alarms += len(report.faults) + report.run.internal_errors
        lines = [f"{each.severity}: {each.message}" for each in report.faults]
        lines += [f"{Path(row.file).name}:{row.line} {row.text} {row.share:.1%}" for row in report.stops or []]
        lines += [f"not checked: {each.reason}" for each in report.replayed.not_checked]
        print(f"{name:20}" + ("\n" + " " * 20).join(lines or ["exact"]), flush=True)
    print(f"{replayed} of {len(names)} wholly replayed; {alarms} errors and warnings")
    return int(bool(alarms))


class _FirstUpdate(Exception):
    pass


def first_gradient(train: Callable[[], object]) -> Tensor | None:
    """None if the loss has no graph at all."""

    def stop(optimizer: torch.optim.Optimizer, *_: object) -> None:
        weights = (each for group in optimizer.param_groups for each in group["params"])
        raise _FirstUpdate(torch.cat([(0 * w if w.grad is None else w.grad).detach().flatten() for w in weights]))

    seed_all()
    with register_optimizer_step_pre_hook(stop):
        try:
            train()
        except _FirstUpdate as update:
            return update.args[0]
        except RuntimeError:
            return None
    return None


def with_hook(train: Callable[[], object], hook: Callable[[int, Tensor], Tensor]) -> Callable[[], object]:
    """`hook` gets each module's number, in the order of their first outputs with a graph."""

    def run() -> object:
        numbers: dict[nn.Module, int] = {}

        def after(module: nn.Module, _: object, output: object) -> object:
            has_graph = isinstance(output, Tensor) and output.grad_fn is not None
            return hook(numbers.setdefault(module, len(numbers)), output) if has_graph else None

        with nn.modules.module.register_module_forward_hook(after):
            return train()

    return run


def planted(names: list[str], seed: int) -> int:
    draw, found, tried = random.Random(seed), 0, 0
    for name in names:
        modules: set[int] = set()
        whole = first_gradient(with_hook(ARCHITECTURES[name], lambda n, x, seen=modules: seen.add(n) or x))
        for cut in draw.sample(CUTS, 2):
            chosen = draw.choice(sorted(modules))
            train = with_hook(ARCHITECTURES[name], lambda n, x, at=chosen, cut=cut: cut(x) if n == at else x)
            gradient = first_gradient(train)
            if whole is None or gradient is None or (whole - gradient).norm() < 0.01 * whole.norm():
                continue
            report, place = checked(train), (Path(__file__).name, cut.__code__.co_firstlineno)
            places = [*(report.stops or []), *(each.blame for each in report.faults if each.blame)]
            is_found = place in [(Path(each.file).name, each.line) for each in places]
            found, tried = found + is_found, tried + 1
            if not is_found:
                print(f"{name}: missed line {place[1]} in module {chosen}; {report.replayed}", flush=True)
    print(f"{found} of {tried} cuts that change the gradient by 1% or more are found on their line")
    return int(found < tried)


def cost() -> int:
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(GPT2)
        for command in ([], ["-m", "gradblame", "check"]):
            arguments = [sys.executable, *command, "train.py"]
            done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
            figures.append([float(word) for word in done.stderr.split("figures")[1].split()[:2]])
    (seconds, memory), (our_seconds, our_memory) = figures
    print(done.stdout)
    print(f"each checked step costs {our_seconds / seconds:.1f} plain steps; peak memory x{our_memory / memory:.2f}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["architectures", "planted", "cost"])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    torch.set_num_threads(1)
    names = args.names or list(ARCHITECTURES)
    return (
        cost() if args.what == "cost" else planted(names, args.seed) if args.what == "planted" else architectures(names)
    )


if __name__ == "__main__":
    sys.exit(main())
