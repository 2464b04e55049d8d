"""cut-gradient: a gradient path is cut by accident."""

from gradblame.kinds.cut_gradient.rules.accidents import AccidentalCuts
from gradblame.kinds.cut_gradient.rules.errors import MissingGraphs
from gradblame.kinds.cut_gradient.rules.functions import DroppedFunctions
from gradblame.kinds.cut_gradient.rules.starved import StarvedWeights
from gradblame.kinds.cut_gradient.rules.zeros import AllZeros

RULES = [AccidentalCuts, DroppedFunctions, StarvedWeights, AllZeros, MissingGraphs]
