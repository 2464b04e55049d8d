"""Comparisons whose figures are easily at odds with their results. test_pairs.py checks all the pairs alike."""

import pytest
from compare.figures import check_figures
from recordings import compare_texts

from gradblame.compare.display import format_comparison

ATTENTION = """
import torch
from torch import nn

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        return x + (self.query(x) @ self.key(x).mT / 3).softmax(-1) @ self.value(x)

torch.manual_seed(0)
net = nn.Sequential(*(Attention() for _ in range({depth})), nn.Linear(8, 1))
optimizer = torch.optim.Adam(each for name, each in net.named_parameters() if name.endswith({trained!r}))
for x in torch.randn(3, 4, 5, 8):
    net.zero_grad()
    net(x{order}).square().mean().backward()
    net[-1].bias.grad *= {factor}
    optimizer.step()
"""


def results_of(folder, depth=1, trained="", factor=1):
    old, new = (
        ATTENTION.format(depth=depth, trained=trained, order=order, factor=each)
        for order, each in (("", 1), (".flip(0)", factor))
    )
    result = compare_texts(folder, old, new)
    check_figures(result)
    return result, {each.name.removeprefix("net.").removeprefix("Sequential."): each for each in result.modules}


def test_a_gradient_that_is_zero_but_for_rounding_has_no_figure(tmp_path):
    result, rows = results_of(tmp_path, trained="bias")
    assert result.outcome == "same", format_comparison(result)
    assert (rows["0.key"].result, rows["0.key"].gradient, rows["0.key"].update) == ("rounding noise", None, None)
    assert rows["0.query"].result == "same" and 0 < rows["0.query"].gradient < 1e-5
    assert "0.key.bias` where the gradient or the update is mostly rounding noise" in result.notes[-1]
    assert "The largest difference in a gradient is" in result.verdict


@pytest.mark.parametrize("depth", [1, 12])
def test_one_small_weight_that_differs_has_its_own_figure_and_the_rest_show_none_of_adams_noise(depth, tmp_path):
    result, rows = results_of(tmp_path, depth, factor=1.25)
    assert rows.pop(str(depth)).gradient == pytest.approx(0.25, rel=1e-3)
    assert {each.result for each in rows.values()} == {"same"}
    assert max(each.update for each in rows.values()) < 1e-3
