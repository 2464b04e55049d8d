"""The versions that a report or a recording names, so that whoever reads it can repeat the run."""

from __future__ import annotations

import sys
from collections.abc import Iterable

PYTHON = sys.version.split()[0]


def own_version() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("gradblame")
    except PackageNotFoundError:
        # It runs from a source folder.
        return "unknown"


def library_versions(packages: Iterable[str]) -> dict[str, str]:
    """From `timm 1.0.9`, or only `timm` where no version is on record."""
    parts = (package.partition(" ") for package in sorted(packages))
    return {name: version or "unknown" for name, _, version in parts}
