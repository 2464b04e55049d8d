"""The manual stays short, and its links and lists stay true."""

import re
from pathlib import Path

import pytest

from gradblame.frontends.cli import _commands
from gradblame.report.kinds import KINDS

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHERS = [ROOT / "CHANGELOG.md", *ROOT.glob("benchmarks/**/README.md"), *ROOT.glob("tests/**/README.md")]
MOST_WORDS = 12_000


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", text_of(page))


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_the_manual_keeps_its_word_budget():
    assert sum(len(text_of(page).split()) for page in MANUAL) <= MOST_WORDS


@pytest.mark.parametrize("page", MANUAL + sorted(OTHERS), ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_readme_lists_every_kind_and_page():
    readme = text_of(ROOT / "README.md")
    assert [kind for kind in KINDS if f"| `{kind}` |" not in readme] == []
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("name", _commands.commands)
def test_the_synopsis_has_every_flag_of_a_command(name):
    synopsis = re.search(r"```text\n(.*?)```", text_of(ROOT / "docs/interface.md"), re.DOTALL)[1]
    line = re.search(rf"(?m)^gradblame {name} .*", synopsis)[0]
    for group, flags in re.findall(r"(?m)^([A-Z]+) += (.*)", synopsis):
        line = line.replace(group, flags)
    shown = set(re.findall(r"--?[a-z][a-z-]*", line))
    flags = [param.opts for param in _commands.commands[name].params if param.param_type_name == "option"]
    assert [spellings for spellings in flags if shown.isdisjoint(spellings)] == []
