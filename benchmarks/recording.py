"""What `gradblame record` costs for GPT-2 small: the file's size, and peak memory and time against a plain run.

python benchmarks/recording.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# A recording of three steps runs up to the fourth update.
PROGRAM = """
import resource
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config()).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
try:
    for ids in torch.randint(50257, (4, 2, 32)):
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
finally:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time())
"""


def measure(folder: str, *words: str) -> tuple[float, float]:
    """Peak memory, in MiB on Linux, and CPU seconds, of the training process."""
    environment = {"OMP_NUM_THREADS": "1", **os.environ}
    done = subprocess.run([sys.executable, *words], cwd=folder, env=environment, stdout=subprocess.PIPE, check=True)
    peak, seconds = map(float, done.stdout.split()[-2:])
    return peak / 1024, seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(PROGRAM)
        plain = measure(folder, "train.py")
        recorded = measure(folder, "-m", "gradblame", "record", "-o", "gpt2.rec", "train.py")
        began = time.monotonic()
        diff = [sys.executable, "-m", "gradblame", "diff", "gpt2.rec", "gpt2.rec"]
        subprocess.run(diff, cwd=folder, check=True)
        print(f"file         {Path(folder, 'gpt2.rec').stat().st_size / 1e6:.2f} MB")
        print(f"peak memory  {recorded[0]:.0f} MiB against {plain[0]:.0f}: {recorded[0] / plain[0]:.2f}")
        print(f"CPU time     {recorded[1]:.0f} s against {plain[1]:.0f}: {recorded[1] / plain[1]:.2f}")
        print(f"diff         {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    main()
