import ast
import re

import pytest
from compare.figures import check_figures
from recordings import all_pairs, record_script

from gradblame.compare.comparison import compare
from gradblame.compare.display import format_comparison

# One pair with ranks is enough for the other releases of torch.
EVERY_TORCH = "ranks-divide-twice"


def marks_of(pair):
    is_costly = "multiprocessing" in pair.new and pair.name != EVERY_TORCH
    return [pytest.mark.slow] * pair.is_slow + [pytest.mark.one_torch] * is_costly


PAIRS = [pytest.param(pair, id=pair.name, marks=marks_of(pair)) for pair in all_pairs()]


def statement_at(text, line):
    spans = [(node.lineno, node.end_lineno) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
    return min((span for span in spans if span[0] <= line <= span[1]), key=lambda span: span[1] - span[0])


def words(name):
    return set(re.findall(r"[^\W\d]\w*", name)) - {"weight", "bias"}


@pytest.mark.parametrize("pair", PAIRS)
def test_the_answer_is_right_and_both_ways_round(pair, tmp_path):
    for module in pair.truth.get("requires", ()):
        pytest.importorskip(module)
    truth, (result, swapped) = pair.truth, pair.compared(tmp_path)
    shown = format_comparison(result)
    outcome = truth.get("outcome", "different" if "stage" in truth else "same")
    assert (result.outcome, swapped.outcome) == (outcome, outcome), shown
    check_figures(result)
    check_figures(swapped)
    if outcome != "different":
        return
    finding = result.finding
    assert finding.stage in (truth["stage"], *truth.get("also_accept", ())), shown
    assert truth.get("says", "") in finding.message
    if pair.blame:
        assert finding.blame.file == "new.py"
        assert statement_at(pair.new, finding.blame.line) in [statement_at(pair.new, line) for line in pair.blame], (
            shown
        )
    if "names" in truth:
        assert any(words(name) & words(wanted) for name in finding.names[:3] for wanted in truth["names"]), shown


def test_weights_that_no_recorded_step_updates_are_named(tmp_path):
    pair = next(each for each in all_pairs() if each.name == "generator-waits-for-the-critic")
    (tmp_path / "train.py").write_text(pair.new)
    recording = record_script(tmp_path / "train.py", steps=2)
    (note,) = compare(recording, recording).notes
    assert note.startswith("not compared, as their optimizer had yet to step: `gen.weight` and `gen.bias`")
