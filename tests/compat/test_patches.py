from types import SimpleNamespace

import pytest

from gradblame.compat.patches import Patches


def test_undo_restores_what_was_there_and_removes_what_was_not():
    owner, patches = SimpleNamespace(old=1), Patches()
    for name, value in [("old", 2), ("old", 3), ("new", 4)]:
        patches.set(owner, name, value)
    patches.undo()
    assert vars(owner) == {"old": 1}


def test_one_failing_undo_does_not_stop_the_rest():
    owner, patches = SimpleNamespace(), Patches()
    patches.set(owner, "new", 1)
    patches.on_undo(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        patches.undo()
    assert vars(owner) == {}
