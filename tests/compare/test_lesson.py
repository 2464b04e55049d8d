import re

from recordings import compare_texts

from gradblame.kinds.catalog import lesson


def test_the_lesson_holds(tmp_path):
    before, failing, fixed = re.findall("```python\n(.*?)```", lesson("divergence"), re.DOTALL)
    assert compare_texts(tmp_path, before, failing).finding.message == "every gradient is 4.00 times larger"
    assert compare_texts(tmp_path, before, fixed).outcome == "same"
