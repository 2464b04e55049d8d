"""How sure it is that a broadcast is a mistake, on evidence that is built by hand."""

import pytest

from gradblame.kinds.loss_misuse.evidence import Broadcast
from gradblame.kinds.loss_misuse.rules.tables import severity_of


@pytest.mark.parametrize(
    ("operation", "steps", "facts", "severity"),
    [
        ("sub", {"abs"}, {}, "warning"),
        ("sub", {"abs"}, {"is_inserted": True}, None),
        ("sub", {"square", "mul"}, {"is_inserted": True}, "warning"),
        ("sub", {"relu"}, {"both_have_graphs": True}, "note"),
        ("mul", set(), {"is_structured": True}, None),
    ],
)
def test_the_severity_of_a_table(operation, steps, facts, severity):
    facts = {"is_inserted": False, "both_have_graphs": False, **facts}
    assert severity_of(Broadcast(operation, None, ((4, 1), (4,)), (4, 4), (1, 2), steps=steps, **facts)) == severity
