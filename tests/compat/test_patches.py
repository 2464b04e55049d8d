from types import SimpleNamespace

import pytest

from gradblame.compat.patches import Patches
from gradblame.compat.wrapping import wrap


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


class Base:
    def double(self, x):
        return 2 * x


class Child(Base):
    @staticmethod
    def invert(x):
        return 1 / x


def test_a_wrapper_calls_back_in_order_and_leaves_no_frame_in_a_traceback():
    seen = []
    with Patches() as patches:
        wrap(patches, Child, "invert", before=seen.append, after=lambda args, result: seen.append(result))
        wrap(patches, Child, "invert", around=lambda args: lambda: seen.append("left"))
        assert Child().invert(4) == 0.25
        with pytest.raises(ZeroDivisionError) as raised:
            Child.invert(0)
    assert seen == [(4,), 0.25, "left", (0,), "left"]
    assert [entry.name for entry in raised.traceback[1:]] == ["invert"]


def test_a_wrapper_of_an_inherited_method_follows_a_later_patch_of_the_base():
    seen = []
    with Patches() as patches:
        wrap(patches, Child, "double", after=lambda args, result: seen.append(result))
        patches.set(Base, "double", lambda self, x: 3 * x)
        assert Child().double(x=1) == 3
    assert seen == [3] and "double" not in vars(Child)
