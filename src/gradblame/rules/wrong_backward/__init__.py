"""wrong-backward: a backward disagrees with its forward."""

from gradblame.rules.base import Rule
from gradblame.rules.wrong_backward.formulas import WrongFormulas

RULES: list[type[Rule]] = [WrongFormulas]
