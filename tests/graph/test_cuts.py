import pytest
import torch

from gradblame.graph.cuts import has_graph, is_cut

CALLS = {"w.detach()": True, "w.data": True, "w.argmax()": True, "w * 2": False, "w.float()": False, "w[0]": False}


@pytest.mark.parametrize("code", CALLS)
def test_a_cut_is_a_result_with_no_graph(code):
    w = torch.ones(2, requires_grad=True)
    assert is_cut(eval(code), [w]) == CALLS[code]


def test_a_view_under_no_grad_is_cut_though_it_requires_grad():
    w = torch.ones(2, requires_grad=True)
    with torch.no_grad():
        view = w[0]
    assert view.requires_grad and is_cut(view, [w]) and has_graph(w) and not has_graph(view)
