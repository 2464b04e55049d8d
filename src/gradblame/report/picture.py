"""An autograd graph, folded by module until it fits a screen."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Picture:
    pass
