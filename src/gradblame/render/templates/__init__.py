"""The templates of the HTML and SVG forms. Whatever goes into one is escaped, unless it says `safe`."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING

from gradblame.render.text import harmless

if TYPE_CHECKING:
    from jinja2 import Environment


def fill(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = lambda text: harmless(text.replace("\t", "    "))
    # Every second piece was between backticks.
    environment.filters["by_backticks"] = lambda text: re.split(r"`([^`]+)`", harmless(" ".join(text.split())))
    return environment
