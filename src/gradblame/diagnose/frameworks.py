"""Advice in a training framework's own terms."""

from __future__ import annotations

from gradblame.diagnose.story import Story
from gradblame.source.sites import Locator


def translate(story: Story, locator: Locator) -> None:
    """Reword the story's help where the framework, not the user, calls backward and the optimizer."""
