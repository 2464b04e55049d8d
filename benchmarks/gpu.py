"""On a real GPU: the cases, some programs that only a GPU can run, and the speed table. It prints what is unexpected.

    python benchmarks/gpu.py [cases] [programs] [speed]

On the CPU every case is right, so any line but the totals is a difference from the CPU.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, STDOUT

HERE = Path(__file__).resolve().parent
TESTS = HERE.parent / "tests"
WORKERS = min(os.cpu_count() or 1, 12)
EXPECTED = ("right", "cannot run")
ON_GPU = (
    "import runpy, sys, torch; torch.set_default_device('cuda'); runpy.run_path(sys.argv.pop(1), run_name='__main__')"
)
# The arguments of gradblame, the exit status that it must give, and words that it must say.
PROGRAMS = [
    *((f"run --strict llama.py {dtype}", 0, "no faults") for dtype in ("float32", "bfloat16", "float16")),
    *((f"check llama.py {dtype}", 0, "are exact") for dtype in ("float32", "bfloat16", "float16")),
    ("run --strict --table graphs.py", 0, "a CUDA graph replays"),
    ("run --strict graphs.py compiled", 0, "no faults"),
    ("check graphs.py compiled", 0, "are exact"),
    ("fix convolutions.py", 0, "+        gate = gate * 2"),
    ("check convolutions.py half-cut", 0, "1 stop-gradient to review"),
    ("check -- torchrun --standalone --nproc-per-node=gpu ranks.py", 0, "are exact"),
    ("record -o OUT/old recurrent.py; record -o OUT/new recurrent.py cell; diff OUT/old OUT/new", 0, "same"),
]


def note(results: dict[str, str], name: str, result: str) -> None:
    results[name] = result
    if result not in EXPECTED:
        print(f"{name}: {result[:300]}")


def run_cases(names: list[str], folder: str) -> dict[str, str]:
    """A failed assertion leaves the GPU unusable, so the rest then need a new process."""
    results: dict[str, str] = {}
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path]), "OMP_NUM_THREADS": "1"}
    while left := [name for name in names if name not in results]:
        command = [sys.executable, "-c", ON_GPU, TESTS / "devices/run_cases.py", folder, *left]
        before, last = len(results), ""
        with subprocess.Popen(command, env=environment, stdout=PIPE, stderr=STDOUT, text=True) as process:
            for last in process.stdout:
                if last.startswith("RESULT "):
                    note(results, *json.loads(last[7:]))
        if len(results) == before:
            note(results, left[0], f"died: {last}")
    return results


def cases() -> int:
    sys.path.insert(0, str(TESTS))
    from casebook import first_spellings

    names = [case.name for case in first_spellings() if not case.truth.get("own_process")]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(WORKERS) as pool:
        parts = pool.map(lambda start: run_cases(names[start::WORKERS], folder), range(WORKERS))
        results = {name: result for part in parts for name, result in part.items()}
    wrong = {name: result for name, result in results.items() if result not in EXPECTED}
    tally = Counter(results.values())
    print(f"cases: {tally['right']} right, {len(wrong)} wrong; {tally['cannot run']} don't run as written on a GPU")
    return len(wrong)


def run_program(commands: str, status: int, words: str) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        for command in commands.split("; "):
            arguments = [sys.executable, "-m", "gradblame", *command.replace("OUT", folder).split()]
            done = subprocess.run(arguments, cwd=HERE / "gpu_programs", capture_output=True, text=True, check=False)
    said = done.stderr + done.stdout
    is_right = done.returncode == status and "internal error" not in said and words in said
    return None if is_right else f"gradblame {commands}: exit status {done.returncode}\n{said[-1500:]}"


def programs() -> int:
    with ThreadPoolExecutor(WORKERS) as pool:
        wrong = list(filter(None, pool.map(lambda program: run_program(*program), PROGRAMS)))
    print(*wrong, f"programs: {len(PROGRAMS) - len(wrong)} of {len(PROGRAMS)} as expected", sep="\n")
    return len(wrong)


def speed() -> int:
    variants = ["--variant=light", "--variant=normal", "--variant=anomaly"]
    workloads = ["transformer", "cnn", "mlp", "rnn"]
    return subprocess.call([sys.executable, HERE / "speed.py", "--device=cuda", "--steps=500", *variants, *workloads])


def main() -> int:
    import torch

    parts = {"cases": cases, "programs": programs, "speed": speed}
    if not torch.cuda.is_available() or not parts.keys() >= set(sys.argv[1:]):
        sys.exit(f"This needs a CUDA device.\n\n{__doc__}")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    return int(any([parts[name]() for name in sys.argv[1:] or parts]))


if __name__ == "__main__":
    sys.exit(main())
