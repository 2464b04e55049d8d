"""Check that gradblame is quiet on other people's architectures, and leaves their numbers alone.

    python benchmarks/architectures.py [--level LEVEL] [NAME...]

Each architecture in zoo.py is built and trained twice from one seed: plainly, then under gradblame.watch.
Exits 1 on any error, warning, exception or difference in the final weights.
"""

from __future__ import annotations

import argparse
import logging
import os
import random
import sys
from collections.abc import Callable

import numpy as np
import torch
from zoo import ARCHITECTURES

import gradblame

ROW = "{:<20}{:>8}{:>10}  {}"


def final_weights(train: Callable[[], torch.nn.Module]) -> dict[str, bytes]:
    """The bytes of every parameter and buffer after a seeded run."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    model = train()
    tensors = [*model.named_parameters(), *model.named_buffers()]
    return {name: tensor.detach().numpy().tobytes() for name, tensor in tensors}


def check(name: str, level: str) -> bool:
    """Print one architecture's row, with its findings below it; true if it passed."""
    stage = "plain"
    try:
        plain = final_weights(ARCHITECTURES[name])
        stage = "watched"
        with gradblame.watch(level=level) as watch:
            watched = final_weights(ARCHITECTURES[name])
    except Exception as error:
        logging.getLogger(__name__).exception("The %s run of %s raised", stage, name)
        print(ROW.format(name, "-", "-", f"the {stage} run raised {type(error).__name__}"), flush=True)
        return False

    errors = [finding for finding in watch.findings if finding.severity == "error"]
    warnings = [finding for finding in watch.findings if finding.severity == "warning"]
    print(ROW.format(name, len(errors), len(warnings), "identical" if watched == plain else "DIFFERENT"), flush=True)
    for finding in errors + warnings:
        print(f"    {finding.severity}[{finding.kind}]: {finding.message}", flush=True)
    return watched == plain and not errors and not warnings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--level", choices=["light", "normal", "deep"], default="normal")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(ARCHITECTURES)} (default: all)")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in ARCHITECTURES]:
        parser.error(f"unknown architecture: {', '.join(unknown)}")

    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    torch.set_num_threads(1)  # Threads may add in a different order from run to run.

    names = args.names or list(ARCHITECTURES)
    print(ROW.format("architecture", "errors", "warnings", "weights"))
    passed = sum(check(name, args.level) for name in names)
    print(f"{passed} of {len(names)} quiet and bit-identical at level {args.level}")
    return 0 if passed == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
