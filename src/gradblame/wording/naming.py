"""How a finding about many weights names them."""

from __future__ import annotations

from collections.abc import Sequence
from os.path import commonprefix


def common_owner(names: Sequence[str]) -> str:
    """The innermost module that holds them all; empty if there is none."""
    return ".".join(commonprefix([name.split(".")[:-1] for name in names]))
