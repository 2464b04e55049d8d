"""The words for wrong-backward, and for all else that finite differences show."""

from gradblame.explain.wrong_backward import measured  # noqa: F401 (it registers its causes)
