"""Step time under each level, and under anomaly mode, against plain PyTorch.

Each variant trains in a process of its own, under one unbroken watch. They take turns on one core,
a few steps at a time, so that all meet the same noise.

    python benchmarks/speed.py [--steps N] [--against SRC] [WORKLOAD...]
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import torch
from workloads import WORKLOADS, make_step

# The options of `gradblame run` at each level, of `gradblame.watch()`, and of `gradblame run --json`.
WATCHES: dict[str, dict[str, Any]] = {
    **{level: {"level": level} for level in ("light", "normal", "deep")},
    "watch": {"figures": True},
    "json": {"figures": True, "every_gradient": True},
}
VARIANTS = ("plain", "plain again", *WATCHES, "anomaly")
OPENINGS, FIRST_MEASURED_STEP = (20, 200), 200
# Steps in a turn, and steps measured. Both ranges take in the traced steps from 500.
PLANS = {"mlp": (20, 5000), "rnn": (5, 2000)}
USUAL_PLAN = 2, 500
BLOCKS = 10
# glibc otherwise gives memory back, or doesn't, by each process's luck. That moves a CNN's step by 15%.
STEADY_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def train(workload: str, variant: str, device: str, turns: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    torch.set_num_threads(1)
    if variant not in VARIANTS:
        sys.path.insert(0, variant)
    import gradblame
    from gradblame.settings import load_options

    # First calls load and warm up parts of PyTorch, whoever is watching.
    make_step(workload, device)()
    with contextlib.ExitStack() as stack:
        if variant == "anomaly":
            stack.enter_context(torch.autograd.set_detect_anomaly(True))
        elif not variant.startswith("plain"):
            # The class of a watched block has not been in the same module in every release.
            stack.enter_context(type(gradblame.watch())(load_options(**WATCHES.get(variant, WATCHES["normal"]))))
        step = make_step(workload, device)
        clock = time.process_time if device == "cpu" else time.perf_counter
        while count := turns.recv():
            start = clock()
            for _ in range(count):
                step()
            if device != "cpu":
                torch.accelerator.synchronize()
            turns.send(clock() - start)


def measure(workload: str, steps: int | None, variants: list[str], device: str) -> dict[str, list[float]]:
    """The seconds of each turn, for each variant."""
    turn, measured = PLANS.get(workload, USUAL_PLAN)
    context = multiprocessing.get_context("spawn")
    pipes, processes = {}, []
    for variant in variants:
        pipes[variant], theirs = context.Pipe()
        processes.append(context.Process(target=train, args=(workload, variant, device, theirs), daemon=True))
        processes[-1].start()
    times: dict[str, list[float]] = {variant: [] for variant in variants}
    for index in range((FIRST_MEASURED_STEP + (steps or measured)) // turn):
        first = index % len(variants)
        for variant in (*variants[first:], *variants[:first]):
            pipes[variant].send(turn)
            times[variant].append(pipes[variant].recv())
    for pipe, process in zip(pipes.values(), processes, strict=True):
        pipe.send(0)
        process.join()
    return times


def ratio(times: list[float], plain: list[float]) -> str:
    """Of the totals, so that no traced step is left out; then the range over ten blocks of the run."""
    size = len(times) // BLOCKS
    blocks = [sum(times[at : at + size]) / sum(plain[at : at + size]) for at in range(0, size * BLOCKS, size)]
    return f"{sum(times) / sum(plain):.2f} ({min(blocks):.2f}-{max(blocks):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--steps", type=int, help="how many to measure")
    parser.add_argument("--variant", action="append", choices=VARIANTS[1:], help="only these")
    parser.add_argument("--device", default="cpu", help="on any other, the time is wall time")
    parser.add_argument("--against", action="append", default=[], metavar="SRC", help="another gradblame, at normal")
    options = parser.parse_args()
    variants = ["plain", *(options.variant or VARIANTS[1:]), *options.against]
    os.environ.update(STEADY_ALLOCATOR)
    if hasattr(os, "sched_setaffinity") and options.device == "cpu":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"torch {torch.__version__}; time against plain PyTorch from step {FIRST_MEASURED_STEP} on")
    print(f"{'':12}{'ms a step':>10}", *(f"{each:>17}" for each in variants[1:]))
    for workload in options.workloads or WORKLOADS:
        times, turn = measure(workload, options.steps, variants, options.device), PLANS.get(workload, USUAL_PLAN)[0]
        later = {variant: each[FIRST_MEASURED_STEP // turn :] for variant, each in times.items()}
        print(
            f"{workload:12}{1000 * statistics.median(later['plain']) / turn:10.2f}",
            *(f"{ratio(later[each], later['plain']):>17}" for each in variants[1:]),
        )
        for steps in OPENINGS:
            totals = [sum(times[each][: steps // turn]) for each in variants]
            print(f"{f'  steps 1-{steps}':22}", *(f"{each / totals[0]:17.2f}" for each in totals[1:]), flush=True)


if __name__ == "__main__":
    main()
