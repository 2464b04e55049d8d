import re
import runpy
from contextlib import suppress

import pytest
import torch

import gradblame
from gradblame.kinds.catalog import lesson
from gradblame.report.kinds import KINDS

# No watch of one process finds the others; their pages are checked with their own tests.
WATCHED = [kind for kind in KINDS if kind not in ("divergence", "sample-leak", "split-replicas")]


def faults(kind, heading, folder):
    """What a watch finds in the example under this heading of the kind's page."""
    torch.manual_seed(0)
    script = folder / "example.py"
    script.write_text(re.search(f"## {heading}\n\n```python\n(.*?)```", lesson(kind), re.DOTALL)[1])
    level = "deep" if kind == "wrong-backward" else "normal"
    with suppress(RuntimeError if heading == "Failing" else ()), gradblame.watch(level=level) as watch:
        # Held, as a script's variables are, until the watch ends.
        _variables = runpy.run_path(str(script))
    return [finding.kind for finding in watch.findings if finding.severity != "note"]


@pytest.mark.parametrize("kind", WATCHED)
def test_the_failing_example_has_that_fault_alone(kind, tmp_path):
    assert faults(kind, "Failing", tmp_path) == [kind]


@pytest.mark.parametrize("kind", WATCHED)
def test_the_fixed_example_is_quiet(kind, tmp_path):
    assert faults(kind, "Fixed", tmp_path) == []
