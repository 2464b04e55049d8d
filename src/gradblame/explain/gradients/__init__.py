"""What becomes of `.grad` between a backward pass and an update."""

from gradblame.explain.gradients import bad_clip, lost_update, stale_grad  # noqa: F401 (each registers its causes)
