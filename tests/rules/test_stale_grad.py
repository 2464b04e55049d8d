"""The stale-grad rule alone, on ledgers that are built by hand."""

import pytest
from ledgers import Books

from gradblame.kinds.stale_grad.rules import StaleGrads


def one_weight():
    books = Books(StaleGrads)
    weight = books.weight("w")
    return books, weight, books.optimizer("opt", weight)


@pytest.mark.parametrize(("clears", "expected"), [(True, []), (False, [("AppliedTwice", "warning")])])
def test_gradients_must_be_cleared_between_updates(clears, expected):
    books, weight, optimizer = one_weight()
    for _ in range(4):
        books.backward("backward", weight)
        books.step("step", optimizer)
        if clears:
            books.clear("zero_grad", weight)
    assert books.verdicts() == expected


@pytest.mark.parametrize(
    ("passes_per_update", "expected"),
    [
        ([4] * 6, [("ClearedUnused", "warning")]),
        ([1, 4, 4, 4], [("ClearedUnused", "warning")]),
        ([3, 5, 2, 4] * 4, [("ClearedUnused", "warning")]),
        ([2, 1, 5, 1, 3, 4, 1, 2], [("ClearedUnused", "note")]),
        ([1, 1, 1, 2, 1, 1, 1, 1, 2, 1], []),
    ],
    ids=["fixed period", "early first update", "before every update", "a gate", "a few bad batches"],
)
def test_discards_are_judged_by_their_pattern(passes_per_update, expected):
    books, weight, optimizer = one_weight()
    for count in passes_per_update:
        for _ in range(count):
            books.clear("zero_grad", weight)
            books.backward("backward", weight)
        books.step("step", optimizer)
    assert books.verdicts() == expected


@pytest.mark.parametrize(
    ("elementwise", "hooked", "expected"),
    [(None, False, ["warning"]), (False, False, ["note"]), (None, True, ["note"]), (True, False, [])],
    ids=["unread", "for its norm", "for its hooks", "copied"],
)
def test_a_pass_that_no_update_uses_is_judged_by_who_saw_it(elementwise, hooked, expected):
    books, weight, optimizer = one_weight()
    for _ in range(5):
        books.backward("extra", weight, hooked=hooked)
        if elementwise is not None:
            books.ledger.read(weight, books.now("read"), elementwise)
        books.clear("zero_grad", weight)
        books.backward("backward", weight)
        books.step("step", optimizer)
        books.clear("after", weight)
    assert [severity for _, severity in books.verdicts()] == expected


@pytest.mark.parametrize("same_line", [False, True])
@pytest.mark.parametrize("clears_first", [False, True])
def test_one_players_pass_in_the_others_update(same_line, clears_first):
    books = Books(StaleGrads)
    maker, critic = books.weight("maker"), books.weight("critic")
    maker_opt, critic_opt = books.optimizer("maker_opt", maker), books.optimizer("critic_opt", critic)
    for _ in range(4):
        books.backward("backward", maker, critic)
        books.step("step", maker_opt)
        books.clear("zero_grad", maker, *[critic] * clears_first)
        books.backward("backward" if same_line else "other", critic)
        books.step("step", critic_opt)
        books.clear("zero_grad", critic)
    assert books.verdicts() == ([] if clears_first else [("Mixed", "warning")])
    assert [cause.optimizer for cause in books.causes] == ([] if clears_first else ["critic_opt"])
