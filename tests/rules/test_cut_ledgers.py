"""The judging of cuts alone, on evidence that is built by hand."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from ledgers import Books

from gradblame.compat.cuts import CutKind
from gradblame.kinds.cut_gradient.rules.accidents import AccidentalCuts
from gradblame.kinds.cut_gradient.rules.blame import cut_off, likeliest
from gradblame.kinds.cut_gradient.rules.signs import SuspectCut
from gradblame.kinds.cut_gradient.words.causes import LostPath
from gradblame.trackers.origins.cuts import Cut, CutSite, Doubt


def cut_of(kind, *weights, **facts):
    return Cut(CutSite(kind, "", SimpleNamespace(origin=None), None, leaves=set(weights)), 0, 0, **facts)


def test_of_several_cuts_the_least_deliberate_is_blamed():
    books = Books(AccidentalCuts)
    weight, other = books.weight("w"), books.weight("other")
    target, threshold = cut_of(CutKind.DETACH, weight), cut_of(CutKind.DISCRETE, weight)
    elsewhere = cut_of(CutKind.WRAP, other)
    assert likeliest([elsewhere, target, threshold], {weight}) is threshold
    assert likeliest([replace(threshold, doubt=Doubt.TIMING), target], {weight}) is target
    assert cut_off([elsewhere], {weight}) is None


@pytest.mark.parametrize(
    ("values", "updates_it", "verdicts"),
    [([None], True, 0), ([None, None], True, 1), ([None, None], False, 0), ([2.0] * 3, True, 0), ([2.0, 1.5], True, 1)],
)
def test_a_constant_term_must_recur_and_change_and_concern_the_update(values, updates_it, verdicts):
    books = Books(AccidentalCuts)
    rule, weight = books.rule, books.weight("w")
    rule.watch.get = lambda origins: SimpleNamespace(sites=SimpleNamespace(all={}))
    cut, causes = cut_of(CutKind.DISCRETE, weight), []
    for step, value in enumerate(values, 1):
        rule.suspects = [SuspectCut("constant term", [cut], None, value=value, step=step)]
        found = rule.judge({weight if updates_it else books.weight("other")})
        causes += [cause for cause in found if isinstance(cause, LostPath)]
    assert [(cause.step, cause.weights) for cause in causes] == [(1, ["w"])] * verdicts
