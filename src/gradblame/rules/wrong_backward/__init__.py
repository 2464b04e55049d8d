"""wrong-backward: a backward disagrees with its forward."""

from gradblame.rules.base import Rule
from gradblame.rules.wrong_backward.formulas import WrongFormulas
from gradblame.rules.wrong_backward.malformed import MalformedBackwards
from gradblame.rules.wrong_backward.recomputations import DifferingRecomputations

RULES: list[type[Rule]] = [DifferingRecomputations, WrongFormulas, MalformedBackwards]
