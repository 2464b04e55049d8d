"""Cases that gradblame gets wrong today. Each must fail, so take its entry out when the fault is fixed."""

import pytest

# By test ("quiet", "light" or "respelt"), the cases' names and what goes wrong.
KNOWN_FAULTS = {
    "light": {
        "scaler-steps-after-clearing": "level light doesn't see the clearing, and calls it a cut-gradient",
    },
}


def expected_failure(test: str, name: str) -> list[pytest.MarkDecorator]:
    reason = KNOWN_FAULTS.get(test, {}).get(name)
    return [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
