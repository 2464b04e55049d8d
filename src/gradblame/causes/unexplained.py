"""An autograd error that no rule could explain."""

from dataclasses import dataclass

from gradblame.causes.base import Cause
from gradblame.source.sites import CallStack


@dataclass(frozen=True)
class Unexplained(Cause):
    stack: CallStack
    # Only the first line of PyTorch's message: later ones may print a tensor's contents.
    headline: str
    # Another rank went away while the gradients were being averaged.
    lost_peer: bool = False
