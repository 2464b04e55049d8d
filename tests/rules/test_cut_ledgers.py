"""The judging of cuts alone, on evidence that is built by hand."""

from dataclasses import replace

import pytest
from ledgers import Books

from gradblame.causes.cut_gradient import CutKind
from gradblame.record.cuts import Cut, CutSite, Doubt
from gradblame.rules.cut_gradient.accidents import AccidentalCuts, Suspect
from gradblame.rules.cut_gradient.blame import cut_off, likeliest


def cut_of(books, kind, *weights, **facts):
    return Cut(CutSite(kind, "", books.line(kind.name), None, leaves=set(weights)), 0, 0, **facts)


def test_of_several_cuts_the_least_deliberate_is_blamed():
    books = Books(AccidentalCuts)
    weight, other = books.weight("w"), books.weight("other")
    target, threshold = cut_of(books, CutKind.DETACH, weight), cut_of(books, CutKind.DISCRETE, weight)
    elsewhere = cut_of(books, CutKind.WRAP, other)
    assert likeliest([elsewhere, target, threshold], {weight}) is threshold
    assert likeliest([replace(threshold, doubt=Doubt.TIMING), target], {weight}) is target
    assert cut_off([elsewhere], {weight}) is None


@pytest.mark.parametrize(
    ("values", "updates_it", "verdicts"),
    [([None], True, 0), ([None, None], True, 1), ([None, None], False, 0), ([2.0] * 3, True, 0), ([2.0, 1.5], True, 1)],
)
def test_a_constant_term_must_recur_and_change_and_concern_the_update(values, updates_it, verdicts):
    books = Books(AccidentalCuts)
    rule, weight = books._dispatcher.rules[0], books.weight("w")
    cut, causes = cut_of(books, CutKind.DISCRETE, weight), []
    for step, value in enumerate(values, 1):
        rule.suspects = [Suspect("constant term", [cut], None, value=value, step=step)]
        causes += rule.judge({weight if updates_it else books.weight("other")})
    assert [(cause.step, cause.weights) for cause in causes] == [(1, ["w"])] * verdicts
