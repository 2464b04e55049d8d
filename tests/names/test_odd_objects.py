"""No object of the program's can break a walk over its objects, and no walk runs the program's code."""

import weakref
from contextlib import suppress
from types import ModuleType
from unittest import mock

import pytest
import torch
from recorder.rig import each_of, watched
from torch import nn

import gradblame

RAN = []


def trap(name):
    def method(*_, **__):
        RAN.append(name)
        raise RuntimeError(name)

    return method


class Slot:
    __slots__ = ("store",)


class UnsetDict(Slot):
    """As the compiled functions of plum-dispatch, which fastai's star import brings."""

    __slots__ = ()
    __dict__ = Slot.store


def odd(base=object, meta=type, **members):
    return meta("Odd", (base,), {"__module__": __name__, **members})


def traps(*names):
    return {name: trap(name) for name in names}


def odd_objects(to_copy=False):
    """A check copies the containers among its arguments, which it can do only through their own methods."""
    container = {} if to_copy else traps("__iter__", "__len__", "__getitem__", "items", "keys", "values", "__bool__")
    unhashable = odd(type, __eq__=trap("__eq__"), __hash__=None)
    lazy_module = ModuleType("lazy")
    lazy_module.__getattr__ = trap("a module's __getattr__")
    return [
        UnsetDict(),
        odd(__dict__=property(trap("__dict__")))(),
        odd(__class__=property(trap("__class__")))(),
        odd(**traps("__getattr__"))(),
        odd(**traps("__getattribute__"))(),
        odd(**traps("__call__", "__getattr__", "__repr__", "__eq__"))(),
        odd(list, **container)([1]),
        odd(dict, **container)(a=1),
        odd(meta=unhashable)(),
        odd(meta=odd(type, **traps("__getattr__")))(),
        {odd(**traps("__repr__", "__str__"))(): 1},
        lazy_module,
        weakref.proxy(odd()()),
        mock.MagicMock(),
        mock.Mock(spec=nn.Linear(1, 1)),
        mock.Mock(spec=torch.Tensor),
        mock.Mock(spec=dict),
        object.__new__(nn.Linear),
        odd(nn.Module, **traps("parameters", "named_parameters", "named_modules", "modules", "children", "buffers"))(),
    ]


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 3)
        self.state = torch.zeros(2, 3)

    def forward(self, x):
        self.state = self.cell(x, self.state)
        return self.state


def train(model, loss_of, steps=3):
    optimizer = torch.optim.SGD(model.cell.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model(torch.ones(2, 3))).backward()
        optimizer.step()


def stale_graph(things):
    train(type("Model", (Holder,), {f"thing{place}": each for place, each in enumerate(things)})(), torch.sum)


def inplace_write(things):
    train(Holder(), lambda state: state.exp().add_(1).sum())


def non_finite(things):
    _unset, _veiled, _disguised, *_, _mock, _, _, _ = things
    torch.multinomial(torch.ones(2, requires_grad=True).neg().sqrt(), 1)


def graph_leak(things):
    kept, layer = list(things), nn.Linear(3, 3)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    for _ in range(12):
        optimizer.zero_grad()
        kept.append(layer(torch.ones(3)).sum())
        kept[-1].backward()
        optimizer.step()


class Wrong(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, thing):
        ctx.thing = thing
        return x.sin(), thing

    @staticmethod
    def backward(ctx, grad, _):
        return 5 * grad, None


def wrong_backward(things):
    # What lies behind these can't be put back, so a Function that uses one is not run again.
    given = [each for each in things if not issubclass(type(each), (weakref.ProxyType, mock.NonCallableMock))]
    Wrong.apply(torch.ones(3, requires_grad=True), given)[0].sum().backward()


@each_of(stale_graph, inplace_write, non_finite, graph_leak, wrong_backward)
def test_a_finding_is_the_same_beside_any_odd_object(program):
    things = odd_objects(to_copy=program is wrong_backward)
    RAN.clear()
    with suppress(RuntimeError), watched("deep", figures=True) as session:
        program(things)
    assert ([finding.kind for finding in session.result.findings], RAN) == ([program.__name__.replace("_", "-")], [])


def test_a_watch_can_start_beside_them():
    things = odd_objects()
    torch.optim.SGD([torch.ones(1, requires_grad=True)])
    RAN.clear()
    with gradblame.watch() as watch:
        torch.ones(1, requires_grad=True).sum().backward()
    assert (len(things), watch.findings, RAN) == (19, [], [])


def test_check_gradients_and_show_work_beside_any_odd_object():
    layer = nn.Linear(2, 2)
    for place, thing in enumerate(odd_objects(to_copy=True)):
        RAN.clear()
        assert gradblame.check_gradients(lambda x, _, kept=thing: layer(x), (torch.ones(2), thing)).ok, place
        assert "reaches 2 of 2" in str(gradblame.show(layer(torch.ones(2)).sum()))
        assert (place, RAN) == (place, [])


def test_what_an_odd_object_holds_is_still_named():
    thing = odd(__dict__=property(trap("__dict__")))()
    thing.state, cell = torch.zeros(2, 3), nn.GRUCell(3, 3)
    with pytest.raises(RuntimeError), watched() as session:
        for _ in range(2):
            thing.state = cell(torch.ones(2, 3), thing.state)
            thing.state.sum().backward()
    assert "thing.state" in session.result.findings[0].names
