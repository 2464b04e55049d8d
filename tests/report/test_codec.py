import json
from dataclasses import fields, is_dataclass, replace
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import typo_finding

from gradblame.render.terminal import format_finding, format_summary
from gradblame.report.codec import ReportError, from_json, to_json
from gradblame.report.model import Report, Run
from gradblame.report.picture import Arrow, Box, Picture
from gradblame.report.ranks import merge
from gradblame.report.remedies import Remedy

SMALLEST = {
    "schema": 1,
    "run": {"level": "normal", "steps": 1, "ended": "exception", "internal_errors": 0},
    "findings": [
        {
            "kind": "stale-graph",
            "severity": "error",
            "message": "...",
            "blame": {"file": "train.py", "line": 59},
            "names": ["verdict_made"],
            "events": [{"role": "made", "file": "train.py", "line": 49, "step": 1, "text": "..."}],
            "help": ["..."],
            "rerun": None,
            "count": 1,
            "ranks": [],
        }
    ],
}


def filled(hint):
    """A value of the type in which nothing is empty or left to its default."""
    if is_dataclass(hint):
        hints = get_type_hints(hint)
        return hint(**{field.name: filled(hints[field.name]) for field in fields(hint)})
    origin, arguments = get_origin(hint), [argument for argument in get_args(hint) if argument is not NoneType]
    if origin is Literal:
        return arguments[-1]
    if origin in (Union, UnionType):
        return filled(arguments[0])
    if origin is dict:
        return {filled(arguments[0]): filled(arguments[1])}
    return origin([filled(arguments[0])]) if origin else {str: "é\udc80", int: 7, float: 0.5, bool: True}[hint]


def full_report():
    remedies = [filled(remedy) for remedy in get_args(Remedy)]
    graph = Picture([filled(Box), Box("loss")], [Arrow(0, 1, guilty=True)], nodes=9)
    finding = replace(typo_finding(), remedies=remedies, graph=graph, rerun=["--focus", "3"])
    return Report(filled(Run), [finding], versions=filled(dict[str, str]))


def test_every_field_and_every_remedy_survives_the_round_trip():
    assert from_json(to_json(full_report())) == full_report()
    assert json.loads(to_json(full_report()))["findings"][0]["remedies"][0]["action"] == "use-name"


def test_the_documented_keys_are_enough_and_are_written_back():
    def within(small, large):
        if isinstance(small, dict):
            return all(within(value, large[key]) for key, value in small.items())
        return all(map(within, small, large)) if small and isinstance(small, list) else small == large

    assert within(SMALLEST, json.loads(to_json(from_json(json.dumps(SMALLEST)))))


def test_keys_and_remedies_of_a_later_release_are_skipped():
    data = json.loads(to_json(full_report()))
    data["run"]["weather"] = "fine"
    data["findings"][0]["remedies"].append({"action": "pray"})
    assert from_json(json.dumps(data)) == full_report()


BAD_REPORTS = {
    "cut short": json.dumps(SMALLEST)[:-20],
    "not valid JSON": b"\xff\xfe\x00",
    "no schema number": "[]",
    "newer gradblame": '{"schema": 2}',
    "nested too deeply": "[" * 1_000_000,
    "run should be present": '{"schema": 1}',
    r"findings\[0\].blame.line should be a whole number": json.dumps(SMALLEST).replace("59", "true"),
    "severity should be one of error": json.dumps(SMALLEST).replace('"error"', '"grave"'),
    "arrows should be between its boxes": to_json(full_report()).replace('"target": 1', '"target": 2'),
}


@pytest.mark.parametrize("complaint", BAD_REPORTS)
def test_a_bad_report_is_refused_with_the_reason(complaint):
    with pytest.raises(ReportError, match=complaint):
        from_json(BAD_REPORTS[complaint])


def test_a_kind_or_role_of_a_later_release_is_shown():
    text = to_json(full_report()).replace("stale-graph", "bad-luck").replace('"role": "made"', '"role": "cursed"')
    finding = from_json(text).findings[0]
    assert finding.events[0].role == "cursed"
    assert format_finding(finding).startswith("error[bad-luck]")


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


ANYTHING = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3)


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.data())
def test_a_damaged_report_is_refused_in_one_line_or_can_be_shown(data):
    whole = full_report()
    damaged = json.loads(
        to_json(replace(whole, findings=[replace(f, remedies=f.remedies[:2]) for f in whole.findings]))
    )
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = data.draw(st.sampled_from(list(slots(damaged))))
        same_type = {int: st.integers(), str: st.text(), list: st.just([])}.get(type(holder[key]), ANYTHING)
        holder[key] = data.draw(same_type | ANYTHING)
        if data.draw(st.integers(0, 9)) == 9:
            del holder[key]
    try:
        report = merge([from_json(json.dumps(damaged))] * 2)
    except ReportError as error:
        assert "\n" not in str(error)
    else:
        assert format_summary(report) and all(format_finding(f, program=report.run.program) for f in report.findings)
