"""Memory, the time that a diagnosis takes, and start-up. Each measurement has a process of its own.

python benchmarks/scale.py
"""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

START_UP_ROUNDS = 40


def apart(function: Callable[..., Any], *args: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def watched(level: str | None) -> Any:
    import torch

    import gradblame

    torch.set_num_threads(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return gradblame.watch(level=level) if level else contextlib.nullcontext()


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def growth(level: str | None) -> float:
    from workloads import make_step

    with watched(level):
        step, sizes = make_step("mlp"), []
        for steps in (1_000, 50_000):
            for _ in range(steps):
                step()
            sizes.append(resident_megabytes())
    return sizes[1] - sizes[0]


def peak(level: str | None) -> float:
    from workloads import make_step

    with watched(level):
        step = make_step("transformer")
        for _ in range(60):
            step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def diagnosis(nodes: int, fault: str, clutter: int = 0) -> tuple[float, str]:
    """Seconds from the failing call of backward to the end of the watch, and what was found."""
    import torch

    data = [[index, []] for index in range(clutter // 3)]
    with watched("normal") as watch, contextlib.suppress(RuntimeError):
        weight = torch.ones(2, requires_grad=True)
        first = state = weight.exp()
        for _ in range(nodes):
            state = state.sin()
        if fault == "stale-graph":
            state.sum().backward()
        else:
            first.add_(1)
        start = time.perf_counter()
        (2 * state).sum().backward()
    seconds = time.perf_counter() - start
    (finding,) = watch.findings
    limit = "; it reached its limit" if any("limit" in note for note in finding.notes) else ""
    crowd = f", among {3 * len(data):,} objects" if data else ""
    return seconds, f"{finding.kind}, `{finding.names[0]}`{crowd}{limit}"


def start_up() -> dict[str, list[float]]:
    """As for an installed package, bytecode is cached."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text("import torch\n")
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
        commands = {
            "python": [script],
            "run": ["-m", "gradblame", "run", script],
            "--help": ["-m", "gradblame", "--help"],
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(START_UP_ROUNDS + 1):
            for name, args in commands.items():
                start = time.perf_counter()
                subprocess.run([sys.executable, *args], env=environment, capture_output=True, check=True)
                times[name].append(time.perf_counter() - start)
    return {name: each[1:] for name, each in times.items()}


def report_start_up() -> None:
    times = start_up()
    added = [ours - plain for ours, plain in zip(times["run"], times["python"], strict=True)]
    low, middle, high = statistics.quantiles(added)
    print(f"start-up: `run` adds {middle:.2f} s (quartiles {low:.2f} to {high:.2f})")
    print(f"start-up: at best, `python` takes {min(times['python']):.2f} s and `run` {min(times['run']):.2f} s")
    print(f"start-up: `--help` takes {statistics.median(times['--help']):.2f} s")


def report_memory() -> None:
    for level in (None, "light", "normal"):
        print(f"{level or 'plain'}: {apart(growth, level):+.1f} MB from step 1,000 to 51,000", flush=True)
    plain = apart(peak, None)
    for level in ("light", "normal", "deep"):
        share = apart(peak, level) / plain
        print(f"{level}: the transformer's peak is {share:.3f} of plain's {plain:.0f} MB", flush=True)


def report_diagnosis() -> None:
    for fault in ("stale-graph", "inplace-write"):
        for nodes in (2_000, 20_000, 200_000):
            print("{:,} nodes: {:.2f} s ({})".format(nodes, *apart(diagnosis, nodes, fault)), flush=True)
    print("holders: {:.2f} s ({})".format(*apart(diagnosis, 10, "stale-graph", 10_000_002)))


PARTS = {"start-up": report_start_up, "diagnosis": report_diagnosis, "memory": report_memory}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
