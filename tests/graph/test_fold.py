import sys

import torch
from torch import nn

import gradblame
from gradblame.graph.fold import MOST_BOXES, fold
from gradblame.graph.walk import Graph


def mlp():
    return nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))


def graph_of(loss):
    return Graph([loss.grad_fn])


def assert_whole(picture):
    assert len(picture.boxes) <= MOST_BOXES
    assert sum(box.nodes for box in picture.boxes) == picture.nodes
    assert sum(box.root for box in picture.boxes) == 1


def test_a_seam_joins_a_freed_box_to_a_live_one():
    maker, judge = mlp(), mlp()
    made = maker(torch.randn(2, 3))
    graph = graph_of(judge(made).mean() + judge(torch.randn(2, 3)).mean())
    seam = graph.consumers[made.grad_fn][0], made.grad_fn
    picture = fold(graph, {"maker": maker, "judge": judge}, freed=graph.upstream([made.grad_fn]), guilty=[seam])
    assert_whole(picture)
    (guilty,) = (arrow for arrow in picture.arrows if arrow.guilty)
    source, target = picture.boxes[guilty.source], picture.boxes[guilty.target]
    assert (source.label, source.state, target.detail, target.state) == ("maker", "freed", "in judge.0", "live")
    # One box for each call.
    assert [box.label for box in picture.boxes].count("judge") == 2


def test_under_a_watch_boxes_have_their_lines():
    def squared(values):
        return values.square()

    maker, judge = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), mlp()
    with gradblame.watch():
        line = sys._getframe().f_lineno
        made = maker(torch.randn(2, 3))
        culprit = squared(judge(made))
        loss = culprit.mean() + culprit.sum()
        picture = fold(graph_of(loss), {"maker": maker, "judge": judge}, culprits=[culprit.grad_fn])
    places = {box.label: (box.line - line, [each - line for each in box.callers]) for box in picture.boxes}
    assert (places["maker"], places["judge"], places["Pow"]) == ((1, []), (2, []), (-4, [2]))
    assert "Tanh" not in places


def test_with_nothing_marked_nothing_is_shaded_or_guilty():
    net = mlp()
    picture = fold(graph_of(net(torch.randn(2, 3)).sum()), {"net": net})
    assert [(box.label, box.state, box.culprit) for box in picture.boxes] == [
        (label, "live", False) for label in ("net.0", "Tanh", "net.2", "Sum")
    ]
    assert [(arrow.source, arrow.target, arrow.guilty) for arrow in picture.arrows] == [
        (n, n + 1, False) for n in range(3)
    ]


def test_a_culprit_gets_its_own_box_inside_a_folded_module():
    net = nn.Sequential(*(mlp() for _ in range(40)))
    middle = net[:20](torch.randn(2, 3)).exp()
    picture = fold(graph_of(net[20:](middle).sum()), {"net": net}, culprits=[middle.grad_fn])
    assert_whole(picture)
    assert [(box.label, box.nodes) for box in picture.boxes if box.culprit] == [("Exp", 1)]
    assert ("net", "40 × Sequential") in [(box.label, box.detail) for box in picture.boxes]


def test_too_many_modules_and_culprits_still_fit():
    layers = {f"layer{n}": nn.Linear(3, 3) for n in range(60)}
    x, culprits = torch.randn(2, 3), []
    for layer in layers.values():
        x = layer(x).relu()
        culprits.append(x.grad_fn)
    assert_whole(fold(graph_of(x.sum()), layers, culprits=culprits))


def test_a_graph_without_modules_and_a_bare_leaf():
    weight = torch.ones(2, 5, requires_grad=True)
    graph = graph_of((weight * 2).sum())
    assert [(box.label, box.detail) for box in fold(graph, {}).boxes] == [
        ("leaf tensor", "shape [2, 5]"),
        ("Mul", ""),
        ("Sum", ""),
    ]
    assert_whole(fold(Graph(graph.leaves), {}))
    assert fold(Graph([]), {}).boxes == []


def test_a_long_recurrence_folds_without_recursion():
    cell, state = nn.Linear(2, 2), torch.zeros(1, 2)
    for step in range(3000):
        state = cell(state).tanh()
        if step == 1000:
            old = state.grad_fn
    graph = graph_of(state.sum())
    picture = fold(graph, {"cell": cell}, stale=graph.upstream([old]), guilty=[(graph.consumers[old][0], old)])
    assert_whole(picture)
    assert {box.state for box in picture.boxes if box.label == "cell"} == {"live", "stale"}
