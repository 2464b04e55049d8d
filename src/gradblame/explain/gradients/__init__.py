"""What becomes of `.grad` between a backward pass and an update."""

from gradblame.explain.gradients import stale_grad  # noqa: F401 (registers its causes)
