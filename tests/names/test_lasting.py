import sys
import types

import pytest
import torch
from torch import nn

from gradblame.names.lasting import names_of, tensors_in_sight
from gradblame.source.sites import Locator


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Linear(2, 2))


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
    return sys.modules["__main__"]


def names(*things):
    found = names_of({id(thing) for thing in things}, Locator())
    return [found.get(id(thing)) for thing in things]


def test_a_single_model_is_named_as_its_state_dict_without_wrappers(script):
    script.model = nn.DataParallel(Net())
    layer = script.model.module.blocks[0]
    assert names(layer, layer.weight) == ["blocks.0", "blocks.0.weight"]


def test_several_models_go_by_the_scripts_names(script):
    script.generator, script.critics, script.noise = Net(), [Net()], torch.ones(2)
    net = script.generator
    assert names(net.blocks[0].bias, script.critics[0].blocks, script.noise) == [
        "generator.blocks.0.bias",
        "critics[0].blocks",
        "noise",
    ]


def test_the_tensors_in_sight_leave_out_an_optimizers_state_and_large_data(script):
    script.cell, script.data = nn.Linear(2, 2, bias=False), torch.ones(1).expand(1 << 21)
    script.cell.memory = {"v": torch.ones(2)}
    script.optimizer = torch.optim.SGD(script.cell.parameters(), 0.1)
    assert list(tensors_in_sight(Locator())) == ["cell.weight", 'cell.memory["v"]']
