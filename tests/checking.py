"""Runs `check`'s trackers on a script inside this process, to the script's end."""

import textwrap

import scripts

from gradblame.replay.audit import Audit
from gradblame.replay.tables import checked_report


def check_script(path, **options):
    """Gives the `Outcome`, whose report has `check`'s tables."""
    return scripts.run_script(path, "deep", more=[Audit], stop=checked_report, **options)


def check_source(folder, source, **options):
    path = folder / "train.py"
    path.write_text(textwrap.dedent(source))
    outcome = check_script(path, **options)
    assert outcome.error is None
    return outcome.report
