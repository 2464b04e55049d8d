"""Tells from two numbers alone whether the program computed one from the other, as in `0.1 * penalty.item()`."""

import math

# A number is round if it is within this share of one with four digits.
_ROUND_WITHIN = 1e-13


def is_round(number: float, error: float = 0.0) -> bool:
    """Whether a person might have typed it. Of the results of arithmetic, one in 10^9 passes by chance."""
    if not math.isfinite(number):
        return True
    return abs(float(f"{number:.3e}") - number) <= max(error, _ROUND_WITHIN * abs(number))


def is_multiple(number: float, source: float) -> bool:
    """True for `0.1 * source` and `source / 3`. A source that is round itself proves nothing."""
    if not number or not math.isfinite(number) or is_round(source):
        return False
    return is_round(number / source) or is_round(source / number)
