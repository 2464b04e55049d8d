"""The words for wrong-backward, and for all else that finite differences show."""

from gradblame.kinds.wrong_backward.words import malformed, measured, recomputation  # noqa: F401 (they register)
