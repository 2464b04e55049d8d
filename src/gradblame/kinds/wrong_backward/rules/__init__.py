"""wrong-backward: a backward disagrees with its forward."""

from gradblame.kinds.wrong_backward.rules.formulas import WrongFormulas
from gradblame.kinds.wrong_backward.rules.malformed import MalformedBackwards
from gradblame.kinds.wrong_backward.rules.recomputations import DifferingRecomputations

RULES = [DifferingRecomputations, WrongFormulas, MalformedBackwards]
