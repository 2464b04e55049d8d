import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch.distributed as dist


@pytest.mark.slow
def test_a_collective_is_blamed_only_where_the_loss_needs_its_gradient(tmp_path):
    if "has_torch_function" not in inspect.getsource(dist.all_gather):
        pytest.skip("this release shows no collective to a function mode")
    script, env = Path(__file__).with_name("collective_cuts.py"), {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    commands = [[sys.executable, script, rank, tmp_path / "store"] for rank in "01"]
    ranks = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        outputs = [rank.communicate(timeout=120)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    for output in outputs:
        found = {way: lines for way, lines in json.loads(output).items() if lines}
        assert found == {
            "as_it_comes": ["gather"],
            "into_one": ["gather into one"],
            "centred": ["reduce"],
            "global_ratio": ["sum"],
            "global_mean": ["sum"],
            "first_ranks_centre": ["broadcast"],
            "rows_exchanged": ["all to all"],
        }
