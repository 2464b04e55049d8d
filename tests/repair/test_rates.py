"""`fix` proves a lower learning rate with a trial."""

import pytest
from casebook import case_named
from support import gradblame

pytestmark = pytest.mark.slow


def fix(folder, *changes):
    script = case_named("loss-grows-until-it-overflows").write(folder) / "broken.py"
    for old, new in changes:
        script.write_text(script.read_text().replace(old, new))
    done = gradblame(folder, "fix", "broken.py")
    return done.stdout, " ".join(done.stderr.split())


def test_the_highest_rate_that_runs_clean_is_written_where_it_is_set(tmp_path):
    patch, _ = fix(tmp_path, (", 5.0)", ", RATE)"), ("model = ", "RATE = 5.0\nmodel = "))
    assert "-RATE = 5.0\n+RATE = 0.005\n" in patch


def test_a_rate_from_a_setting_is_named_and_not_edited(tmp_path):
    patch, said = fix(tmp_path, (", 5.0)", ', config["lr"])'), ("model = ", "config = dict(lr=5.0)\nmodel = "))
    assert not patch
    assert 'which is `config["lr"]`' in said
