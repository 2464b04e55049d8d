"""`show`, and both tools beside a watch. `check_gradients` alone is tested under tests/verify."""

import gc
import sys
import weakref
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradblame


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fixed = nn.Linear(3, 3).requires_grad_(False)
        self.trunk = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh())
        self.head, self.spare = nn.Linear(3, 1), nn.Linear(3, 1)

    def forward(self, x):
        return self.head(self.trunk(self.fixed(x))).sum()


def rows(shown):
    cells = (line.split(maxsplit=2) for line in str(shown).splitlines() if line.startswith("  ") and line[2] != " ")
    return {name: status for name, _, status in list(cells)[1:]}


def test_show_lists_what_is_reached_and_what_is_not():
    net = Net()
    loss = net(torch.randn(4, 3))
    assert str(gradblame.show(loss, net)).splitlines() == [
        "`loss` reaches 6 of 8 trainable parameters, in a graph of 13 nodes",
        "  module     parameters  gradient",
        "  net.fixed           2  frozen",
        "  net.trunk           4  reached",
        "  net.head            2  reached",
        "  net.spare           2  NOT reached",
    ]


def test_models_come_from_the_callers_variables_a_list_or_a_dict():
    maker, judge = nn.Linear(3, 3), nn.Linear(3, 1)
    loss = judge(maker(torch.randn(4, 3)).detach()).sum()
    assert rows(gradblame.show(loss)) == {"maker": "NOT reached", "judge": "reached"}
    trainer = SimpleNamespace(extra=nn.Linear(1, 1))
    assert rows(gradblame.show(trainer.extra(loss[None])))["trainer.extra"] == "reached"
    assert rows(gradblame.show(loss, [judge, maker])) == {"maker": "NOT reached", "judge": "reached"}
    assert rows(gradblame.show(loss, {"G": maker})) == {"G": "NOT reached", "(other": "2  reached"}


def test_a_freed_part_is_marked_and_a_retained_one_is_not():
    net = Net()
    hidden = net.trunk(torch.randn(4, 3))
    hidden.sum().backward(retain_graph=True)
    assert rows(gradblame.show(net.head(hidden).sum(), net))["net.trunk"] == "reached"
    hidden.sum().backward()
    shown = gradblame.show(net.head(hidden).sum(), net)
    assert (rows(shown)["net.trunk"], rows(shown)["net.head"]) == ("reached through a FREED graph", "reached")
    assert "freed `Tanh`" in str(shown) and 'class="gb-box gb-freed' in shown._repr_html_()


def test_a_stale_part_is_marked():
    net = Net()
    loss = net(torch.randn(4, 3))
    with torch.no_grad():
        net.head.weight += 1
    assert rows(gradblame.show(loss, net))["net.head"] == "reached through a STALE graph"


def test_a_fresh_leaf_and_a_loss_without_a_graph_are_pointed_out():
    net = Net()
    loss = net.head(net.trunk(torch.randn(4, 3)).detach().requires_grad_()).sum()
    assert "stops at a leaf of shape [4, 3]" in str(gradblame.show(loss, net))
    assert "it has no graph" in str(gradblame.show(loss.detach(), net))


@pytest.mark.parametrize("reentrant", [False, True])
def test_show_disturbs_nothing_even_under_a_checkpoint(reentrant):
    net, x = Net(), torch.randn(4, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(net.head(net.trunk(x)).sum(), net.trunk[0].weight)
    loss = net.head(checkpoint(net.trunk, x, use_reentrant=reentrant)).sum()
    shown = gradblame.show(loss, net)
    assert net.trunk[1].num_batches_tracked == 2
    assert (rows(shown)["net.trunk"], rows(shown)["net.spare"]) == (
        "reached",
        "unknown" if reentrant else "NOT reached",
    )
    loss.backward()
    assert torch.equal(net.trunk[0].weight.grad, expected)


def test_the_result_keeps_no_graph_alive():
    x = torch.randn(3)
    saved = weakref.ref(x)
    shown = gradblame.show((torch.ones(3, requires_grad=True) * x).sum())
    del x
    gc.collect()
    assert saved() is None and "graph of 3 nodes" in str(shown)


def test_ten_thousand_nodes_fit_one_screen():
    net = nn.Sequential(*(nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)) for _ in range(1200)))
    net[700][0].requires_grad_(False)
    text = str(gradblame.show(net(torch.randn(1, 2)).sum(), net))
    assert "graph of 10,798 nodes" in text and "net.700.0" in text
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 100


def test_save_writes_svg_or_html_and_refuses_the_rest(tmp_path):
    net = Net()
    shown = gradblame.show(net(torch.randn(4, 3)), net)
    shown.save(tmp_path / "graph.svg")
    shown.save(str(tmp_path / "graph.html"))
    assert {"net.spare", "not reached"} <= set(ElementTree.parse(tmp_path / "graph.svg").getroot().itertext())
    assert "<td>NOT reached</td>" in (tmp_path / "graph.html").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match=r"\.svg or \.html"):
        shown.save(tmp_path / "graph.png")
    for suffix in (".svg", ".html"):
        shown.save(tmp_path / f"graph{suffix}")
        (tmp_path / f"mine{suffix}").write_text("<svg/>")
        with pytest.raises(ValueError, match="is not gradblame's"):
            shown.save(tmp_path / f"mine{suffix}")
        assert (tmp_path / f"mine{suffix}").read_text() == "<svg/>"
    with pytest.raises(TypeError, match="must be a tensor"):
        gradblame.show(1.5, net)
    with pytest.raises(TypeError, match="must be a torch.nn.Module"):
        gradblame.show(torch.ones(()), net.parameters())


def test_under_a_watch_show_knows_the_lines_and_the_cut():
    net = Net()
    with gradblame.watch():
        line = sys._getframe().f_lineno + 1
        hidden = net.trunk(torch.randn(4, 3)).detach()
        shown = gradblame.show(net.head(hidden).sum(), net)
    assert rows(shown)["net.trunk"].startswith("CUT off at") and rows(shown)["net.trunk"].endswith(f".py:{line}")
    assert rows(shown)["net.spare"] == "NOT reached"
    assert f">test_api.py:{line + 1}</text>" in shown._repr_html_()


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return grad


class Skipping(Net):
    def forward(self, x):
        hidden = self.trunk(x)
        return self.head(Doubled.apply(hidden) + nn.Parameter(hidden))


@pytest.mark.parametrize("level", ["light", "normal", "deep"])
def test_a_check_gives_the_same_under_a_watch_and_the_watch_sees_none_of_it(level):
    net, x = Skipping(), torch.randn(4, 3)
    alone = gradblame.check_gradients(net, x)
    with gradblame.watch(level=level) as watch:
        watched = gradblame.check_gradients(net, x)
    assert [finding.kind for finding in alone.findings] == ["wrong-backward", "cut-gradient"]
    assert watched.findings == alone.findings
    assert watch.findings == []
