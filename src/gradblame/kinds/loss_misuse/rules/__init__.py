"""loss-misuse: a loss gets the wrong shapes, values or targets, or weighs its targets unequally by accident."""

from gradblame.kinds.loss_misuse.rules.activations import ExtraActivations
from gradblame.kinds.loss_misuse.rules.domains import WrongDomains
from gradblame.kinds.loss_misuse.rules.means import MicroBatchMeans
from gradblame.kinds.loss_misuse.rules.shifts import WrongShifts
from gradblame.kinds.loss_misuse.rules.tables import AccidentalTables

RULES = [AccidentalTables, ExtraActivations, WrongDomains, WrongShifts, MicroBatchMeans]
