import dataclasses
import functools
import gc
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque, namedtuple

import pytest
import torch
from torch import nn

import gradblame
from gradblame.names import holders
from gradblame.names.holders import Holders, variables_of
from gradblame.source.sites import Locator


def search(root):
    return Holders([sys._getframe()], Locator())


def holders_of(tensor, root):
    return search(root).where(lambda each: each is tensor)


@dataclasses.dataclass
class State:
    hidden: object


class Slotted:
    __slots__ = ("hidden", "unset")

    def __init__(self, hidden):
        self.hidden = hidden


class History(list):
    def __init__(self, best):
        self.best = best


def with_buffer(tensor):
    cell = nn.Module()
    cell.register_buffer("v", tensor)
    return cell


def cyclic(tensor):
    ring = []
    ring += [ring, tensor]
    return ring


Pair = namedtuple("Pair", "hidden cell")
WAYS = {
    "root": lambda t: t,
    "root.hidden": lambda t: types.SimpleNamespace(hidden=t),
    "root.hidden.hidden": lambda t: State(Slotted(t)),
    "root.cell": lambda t: Pair(0, t),
    "root.best": History,
    "root[1]": cyclic,
    "root[0][1]": lambda t: deque([(0, t)]),
    'root["layer.0"][3]': lambda t: OrderedDict({"layer.0": defaultdict(list, {3: t})}),
    'root["say \\"é\\""]': lambda t: {'say "é"': t},
    'root.keywords["state"]': lambda t: functools.partial(print, state=t),
}


@pytest.mark.parametrize("name", WAYS)
def test_a_holder_is_named_as_the_user_would_type_it(name):
    tensor = torch.ones(1)
    root = WAYS[name](tensor)
    (holder,) = holders_of(tensor, root)
    assert holder.name == holder.expression == name
    assert eval(name, {"root": root}) is tensor


def test_a_layers_state_has_its_state_dict_name_and_an_expression_that_works():
    tensor = torch.ones(1)
    root = nn.ModuleDict({"left-arm": nn.Sequential(nn.ReLU(), with_buffer(tensor))})
    (holder,) = holders_of(tensor, root)
    assert holder.name == "root.left-arm.1.v"
    assert eval(holder.expression, {"root": root}) is tensor


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("memory", lambda memory: lambda: memory),
        ("default", lambda t: lambda default=t: None),
        ("keyword", lambda t: lambda *, keyword=t: None),
        ("self.hidden", lambda t: State(t).__repr__),
        ("root[...]", lambda t: frozenset([t])),
        ("root[...]", lambda t: {(1, 2): t}),
    ],
)
def test_what_no_expression_reaches_is_still_named(name, make):
    tensor = torch.ones(1)
    (holder,) = holders_of(tensor, make(tensor))
    assert (holder.name, holder.expression) == (name, None)


def test_a_layer_goes_by_its_place_in_the_model_and_not_by_a_loop_variable():
    layer = nn.Linear(1, 1)
    model = nn.Sequential(nn.Sequential(layer))
    found = Holders([sys._getframe()], Locator())
    assert found.names_by_id([id(layer.weight)]) == {id(layer.weight): "model.0.0.weight"}
    assert found.models == {"model": model}


def test_modules_that_hold_each_other_have_finite_names():
    root, child = nn.Module(), with_buffer(torch.ones(1))
    root.child, child.owner = child, root
    assert [each.name for each in holders_of(child.v, root)] == ["root.child.v"]


def test_none_of_the_users_code_runs():
    ran, armed = [], []

    def spied(base, *more):
        def spy(name):
            def method(self, *args):
                ran.extend([name] if armed else [])
                return getattr(base, name)(self, *args)

            return method

        names = ["__getattribute__", "__repr__", "__str__", "__eq__", "__hash__", *more]
        return {name: spy(name) for name in names if getattr(base, name)} | {
            "__getattr__": lambda self, name: (ran.extend([name] if armed else []), getattr(None, name))[1]
        }

    meta = type("Meta", (type,), spied(type))
    noisy = property(lambda self: ran.append("property"))
    plain = meta("Plain", (), spied(object) | {"state": noisy, "__class__": noisy, "__module__": __name__})
    sequence = meta("Sequence", (list,), spied(list, "__iter__", "__len__", "__getitem__"))
    mapping = meta("Mapping", (dict,), spied(dict, "__iter__", "__len__", "items", "get", "keys"))
    row = meta("Row", (tuple,), spied(tuple, "__iter__", "__len__") | {"_fields": plain()})
    veiled = meta("Veiled", (), {"__dict__": noisy})
    tensor, thing, module = torch.ones(1), plain(), nn.Module()
    thing.__dict__ = mapping(items=sequence([row([mapping({plain(): tensor})]), *range(200)]))
    module._memories = plain()
    root = [thing, plain, veiled(), module, weakref.proxy(thing), {plain()}]
    ran.clear()
    armed.append(True)
    names = [(each.name, each.expression) for each in holders_of(tensor, root)]
    armed.clear()
    assert (names, ran) == ([("root[0].items[0][0][...]", None)], [])


def test_the_search_stops_at_its_budget_with_data_left_for_last(monkeypatch):
    monkeypatch.setattr(holders, "MOST_OBJECTS", 20_000)
    tensor = torch.ones(1)
    root = [[[0.0] * 1000] * 1, [[float(row)] * 1000 for row in range(50)], defaultdict(int, enumerate(range(30_000)))]
    root.append(State(State(State(State(tensor)))))
    found = search(root)
    assert found.cut_short
    assert found.names_by_id([id(tensor)]) == {id(tensor): "root[3].hidden.hidden.hidden.hidden"}
    assert not search(root[3]).cut_short


def test_the_search_stops_when_its_time_is_up(monkeypatch):
    monkeypatch.setattr(holders, "MOST_SECONDS", -1)
    tensor = torch.ones(1)
    found = search([*range(10_000), tensor])
    assert found.cut_short and not found.tensors


def test_a_finding_says_that_the_search_was_cut_short(monkeypatch):
    monkeypatch.setattr(holders, "MOST_OBJECTS", 10)
    table = list(range(100))
    with pytest.raises(RuntimeError), gradblame.watch() as watch:
        weight = torch.ones(len(table), requires_grad=True)
        hidden = weight
        for _ in range(2):
            hidden = (hidden * weight).tanh()
            hidden.sum().backward()
    assert any("search for names stopped" in note for note in watch.findings[0].notes)


def test_the_search_spends_nothing_on_the_users_watch(monkeypatch):
    with gradblame.watch() as watch:
        torch.ones(2, requires_grad=True).exp().sum().backward()
    monkeypatch.setattr(holders, "MOST_OBJECTS", 300)
    assert not search(watch).cut_short


def test_a_search_keeps_nothing_alive_once_it_is_dropped():
    gc.disable()
    try:
        tensor = torch.ones(1)
        alive = weakref.ref(tensor)
        assert Holders([sys._getframe()], Locator()).tensors
        del tensor
        assert alive() is None
    finally:
        gc.enable()


def test_reading_a_frames_variables_leaves_the_users_own_locals_alone():
    size = 3
    mine = locals()
    assert variables_of(sys._getframe())["size"] == size == mine["size"]
