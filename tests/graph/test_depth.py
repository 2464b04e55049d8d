"""A graph 200,000 nodes deep. In a process of its own, as the failure would be a segfault."""

import pytest
from support import python, write

PROGRAM = """
    import sys, threading, weakref
    import torch
    import gradblame

    def chain(depth=200_000):
        weight = torch.ones(1, requires_grad=True)
        value = weight.exp()
        for _ in range(depth):
            value = value.neg()
        return weakref.ref(weight), value

    def diagnosed():
        with gradblame.watch("light") as watch:
            weight, loss = chain()
            loss.backward()
            try:
                loss.backward()
            except RuntimeError:
                pass
        print([each.kind for each in watch.findings])
        del loss
        print(weight())

    def never_passed():
        with gradblame.watch("normal"):
            weight, loss = chain(30_000)
        del loss
        print(weight())
        with gradblame.watch("normal"):
            global left_for_the_exit
            left_for_the_exit = torch.ones(1, requires_grad=True)
            for _ in range(40_000):
                left_for_the_exit = left_for_the_exit.neg()

    scenario = globals()[sys.argv[1]]
    if sys.argv[2] == "main":
        scenario()
    else:
        threading.stack_size(1 << 20)
        thread = threading.Thread(target=scenario)
        thread.start()
        thread.join()
"""


@pytest.mark.parametrize(
    ("scenario", "thread", "printed"),
    [
        ("diagnosed", "main", "['stale-graph']\nNone\n"),
        ("diagnosed", "other", "['stale-graph']\nNone\n"),
        ("never_passed", "other", "None\n"),
    ],
)
def test_a_deep_graph_is_diagnosed_and_freed_at_once(tmp_path, scenario, thread, printed):
    done = python(tmp_path, str(write(tmp_path / "deep.py", PROGRAM)), scenario, thread)
    assert (done.returncode, done.stdout) == (0, printed), done.stderr
