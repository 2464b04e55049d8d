"""Cases that gradblame gets wrong today. Each must fail, so take its entry out when the fault is fixed."""

import pytest

# By test ("quiet", "light" or "respelt"), the cases' names and what goes wrong.
KNOWN_FAULTS = {
    "light": {
        "scaler-steps-after-clearing": "level light doesn't see the clearing, and calls it a cut-gradient",
    },
    "respelt": {
        # The verdict changes.
        "features-through-numpy.7 broken": "only a note, where a function keeps each step's values in globals",
        "result-of-a-function-dropped.4 broken": "a result that is kept in a variable may only be there to be logged",
        # The finding stays, and blames a line near the right one.
        "table-made-under-inference-mode broken": "inference mode is entered through an ExitStack",
        "buffer-grown-during-validation broken": "`register_buffer` is called through a variable",
        "library-resizes-in-inference-mode broken": "`inference_mode` is called through a variable",
        "autocast-around-the-loop broken": "`autocast` is reached with `getattr`",
        "dict-cache-behind-an-early-return broken": "the dict is filled with `__setitem__`",
        "dict-with-a-key-for-each-step broken": "the dict has two names",
        "loss-kept-in-a-record broken": "`append` is called through a variable",
        "copies-of-an-inplace-layer broken": "`inplace=True` is passed with `**`",
        "library-layer-built-inplace broken": "the layer's class is called through a variable",
        "layers-in-a-list broken": "the list is stored with `setattr`",
    },
}


def expected_failure(test: str, name: str) -> list[pytest.MarkDecorator]:
    reason = KNOWN_FAULTS.get(test, {}).get(name)
    return [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
