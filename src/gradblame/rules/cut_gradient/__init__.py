"""cut-gradient: a gradient path is severed by accident."""

from gradblame.rules.base import Rule
from gradblame.rules.cut_gradient.accidents import AccidentalCuts
from gradblame.rules.cut_gradient.errors import MissingGraphs
from gradblame.rules.cut_gradient.refusals import RefusedTensors
from gradblame.rules.cut_gradient.starved import StarvedWeights
from gradblame.rules.cut_gradient.zeros import AllZeros

RULES: list[type[Rule]] = [AccidentalCuts, StarvedWeights, AllZeros, MissingGraphs, RefusedTensors]
