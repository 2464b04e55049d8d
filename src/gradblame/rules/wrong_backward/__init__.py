"""wrong-backward: a backward disagrees with its forward."""

from typing import Any

from torch import Tensor

from gradblame.compat.dynamo import is_compiler_error
from gradblame.compat.errors import Failure, message_of
from gradblame.compat.tensors import has_nan
from gradblame.diagnose.story import Detector, FindingBuilder
from gradblame.diagnose.wrong_backward import WrongBackwards
from gradblame.names.holders import variables_of
from gradblame.record.events import Failed
from gradblame.record.passes import ActivePass
from gradblame.rules.base import Rule, on
from gradblame.source.sites import CallStack

RULES: list[type[Rule]] = [WrongBackwards]
