import math
import sys

from gradblame.source.sites import Locator


class Witness:
    """Notes the site of each call that takes it for a number."""

    def __init__(self):
        self.locator = Locator()
        self.sites = set()

    def __float__(self):
        self.sites.add(self.locator.stack(sys._getframe(1)).site)
        return 1.0


def test_a_call_is_one_site_before_and_after_the_interpreter_warms_up():
    witness = Witness()
    for _ in range(200):
        math.exp(witness)
    assert len(witness.sites) == 1


def test_two_calls_on_a_line_stay_two_sites():
    witness = Witness()
    for _ in range(200):
        math.exp(witness) + math.log10(witness)
    assert sorted(site.span.end_column - site.span.column for site in witness.sites) == [17, 19]
