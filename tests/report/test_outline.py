from hypothesis import given
from hypothesis import strategies as st

from gradblame.report.outline import outline


def test_only_the_block_that_differs_is_opened():
    names = ["net.embed", *(f"net.blocks.{n}.{part}" for n in range(48) for part in ("attn", "mlp")), "net.head"]
    rows = outline(names, [name == "net.blocks.7.mlp" for name in names], 20)
    assert [row.label for row in rows] == [
        "net.embed",
        "net.blocks.0-6",
        "net.blocks.7.attn",
        "net.blocks.7.mlp",
        "net.blocks.8-47",
        "net.head",
    ]


@given(st.lists(st.tuples(st.lists(st.sampled_from("ab0123456789"), min_size=1, max_size=4), st.booleans())))
def test_every_module_is_in_one_row_and_the_rows_fit(modules):
    rows = outline([".".join(path) for path, _ in modules], [kind for _, kind in modules], 6)
    assert sorted(member for row in rows for member in row.members) == list(range(len(modules)))
    assert len(rows) <= 6
