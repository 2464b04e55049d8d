"""The words for wrong-backward, and for all else that finite differences show."""

from gradblame.explain import sample_leak  # noqa: F401
from gradblame.explain.wrong_backward import malformed, measured, recomputation  # noqa: F401 (each registers its causes)
