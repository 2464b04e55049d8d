"""What must hold of any comparison: its table, page, JSON and verdict agree, as a user reads them."""

import html
import json
import math
import re

from gradblame.compare.display import format_comparison, render_comparison
from gradblame.compare.divergence import figure
from gradblame.report.codec import from_json, to_json

COLUMNS = ["output", "gradient", "gradient_allowed", "update", "update_allowed"]
AGREEING = {"same", "same update", "rounding noise"}
NUMBER = r"\d[\d.]*(?:e[-+]\d+)?%?"


def number(cell):
    return math.inf if cell == "not finite" else float(cell.rstrip("%")) / (100 if "%" in cell else 1) if cell else None


def terminal_rows(text):
    """Figures end under the ends of their headings."""
    if "Relative differences" not in text:
        return []
    head, *lines = text[text.index("Relative differences") :].split("\n\n")[0].splitlines()[1:]
    ends = [word.end() for word in re.finditer(r"\S+", head)][1:-1]
    rows = []
    for line in lines:
        cells = [re.search(rf"(?:(?<=  )(?:not finite|{NUMBER}))?$", line[:end])[0] for end in ends]
        rows.append([line[: ends[0] - len(cells[0])].strip(), *cells, line[ends[-1] :].strip()])
    return rows


def page_rows(page):
    """Of its table of modules, and of its table of steps."""
    tables = [re.findall(r"<tr>(<td>.*?)</tr>", each) for each in re.findall(r"<table>.*?</table>", page, re.DOTALL)]
    *modules, steps = [[list(map(html.unescape, re.findall("<td>(.*?)</td>", row))) for row in each] for each in tables]
    return modules[-1] if modules else [], steps


def check_row(row, shown):
    output, gradient, gradient_allowed, update, update_allowed = map(number, row[1:-1])
    result = re.sub(r" in \d+ of \d+$", "", row[-1])
    if result in (*AGREEING, "OUTPUT differs", "UPDATE differs"):
        assert gradient is None or gradient <= min(gradient_allowed, 0.25), shown
    if result in (*AGREEING, "OUTPUT differs"):
        assert update is None or update <= min(update_allowed, 0.25), shown
    if result in AGREEING:
        assert (output or 0) <= 0.25, shown
    if result == "GRADIENT differs":
        assert gradient >= (gradient_allowed or 0), shown
    if result == "UPDATE differs":
        assert update >= (update_allowed or 0), shown
    return result


def check_figures(comparison):
    shown, page, saved = (
        format_comparison(comparison, 10_000),
        render_comparison(comparison),
        to_json(comparison.report()),
    )
    assert from_json(saved).findings == comparison.report().findings and "</html>" in page
    assert not re.search(r": -?(Infinity|NaN)", saved)
    data = json.loads(saved)["comparison"]
    verdict, outcome = data["verdict"], data["outcome"]
    assert f"gradblame: {verdict}" in shown and outcome == comparison.outcome
    assert verdict.replace("`", "") in html.unescape(re.sub("<.*?>", "", page)).replace("`", "")
    assert all(f"note: {note}" in shown for note in data["notes"])
    assert ("***" in shown) == ("`***` stands for" in shown)

    modules, steps = page_rows(page)
    for row in steps:
        check_row([row[0], "", *row[2:]], shown)
    from_saved = [
        [each["name"], *("" if each[name] is None else figure(each[name]) for name in COLUMNS), each["result"]]
        for each in data["modules"]
    ]
    tables = [terminal_rows(shown), modules] + [from_saved] * ("not finite" not in shown)
    stage = comparison.finding and comparison.finding.stage
    said = " ".join([verdict, comparison.finding.message, *comparison.finding.notes] if stage else [verdict])
    for rows in tables:
        results = {check_row(row, shown) for row in rows}
        assert (results <= AGREEING) == (outcome == "same") or outcome == "unknown", shown
        if outcome == "unknown":
            assert not any("differ" in each for each in results), shown
        if "gradients agree" in said:
            assert "GRADIENT differs" not in results, shown
        if "pass agrees" in said:
            assert "OUTPUT differs" not in results, shown
        for what, share, allowed in re.findall(rf"difference in an? (\w+) is ({NUMBER}),.* is ({NUMBER}) there", said):
            at = COLUMNS.index(what) + 1
            assert [share, allowed] in [row[at : at + 2] for row in rows], shown
            assert number(share) == max(number(row[at]) or 0 for row in [*rows, *steps]), shown
        for share in re.findall(rf"(?:gradients?\b.* differs?|n't,) by (?:up to )?({NUMBER})", said):
            at = COLUMNS.index("update" if stage == "update" else "gradient") + 1
            differing = [number(row[at]) or 0 for row in rows if re.match("GRADIENT|UPDATE|cannot", row[-1])]
            assert number(share) == max(differing), shown
