import json
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from support import event, gradblame, typo_finding, write

from gradblame.launch.outputs import Outputs
from gradblame.report.codec import to_json
from gradblame.report.files import read_report
from gradblame.report.model import Finding, Place, Report, Run

SCHEMA = json.loads((Path(__file__).parent / "sarif" / "sarif-schema-2.1.0.json").read_text())
VALIDATOR = jsonschema.Draft4Validator(SCHEMA, format_checker=jsonschema.FormatChecker())
RELEASED = sorted((Path(__file__).parents[1] / "report" / "released").rglob("*.json"))
RUN = Run("normal", 1, "finished", program=["train.py"])


def valid(path):
    log = json.loads(path.read_text())
    VALIDATOR.validate(log)
    return log["runs"][0]


@pytest.fixture
def sarif(tmp_path):
    def sarif(*findings, run=RUN):
        Outputs(sarif=str(tmp_path / "r.sarif")).write(Report(run, list(findings)))
        return valid(tmp_path / "r.sarif")

    return sarif


def place(location):
    return location["physicalLocation"]["artifactLocation"]["uri"], location["physicalLocation"]["region"]["startLine"]


def test_the_schema_refuses_what_is_no_sarif():
    result = {"message": {"text": "x"}, "level": "fatal"}
    assert not VALIDATOR.is_valid(
        {"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "x"}}, "results": [result]}]}
    )


def test_a_real_report_of_each_kind_is_valid(sarif):
    reports = [read_report(path) for path in RELEASED]
    run = sarif(*(finding for report in reports for finding in report.findings))
    rules = run["tool"]["driver"]["rules"]
    assert len(rules) >= 10 and all(rule["help"]["markdown"].startswith(f"# {rule['id']}") for rule in rules)
    assert all(rules[result["ruleIndex"]]["id"] == result["ruleId"] for result in run["results"])


def test_the_story_is_a_code_flow_and_the_blame_is_the_location(sarif):
    finding = typo_finding()
    [result] = sarif(finding)["results"]
    region, blamed = result["locations"][0]["physicalLocation"]["region"], finding.events[2]
    assert (result["level"], place(result["locations"][0])) == ("error", ("train.py", 59))
    assert blamed.code[region["startColumn"] - 1 : region["endColumn"] - 1] == "verdict_made"
    steps = result["codeFlows"][0]["threadFlows"][0]["locations"]
    assert [place(step["location"])[1] for step in steps] == [49, 53, 59, 60]
    assert steps[0]["location"]["message"]["text"] == "made here (step 1)"
    assert finding.help[0] in result["message"]["text"]


def test_a_clean_run_is_valid_and_internal_errors_are_no_success(sarif):
    assert sarif()["results"] == [] and sarif()["invocations"][0]["executionSuccessful"]
    assert not sarif(run=replace(RUN, internal_errors=1))["invocations"][0]["executionSuccessful"]


def test_an_unknown_line_or_kind_still_has_a_place(sarif):
    [result] = sarif(Finding("from-the-future", "note", "odd", rerun=["--focus", "7"]))["results"]
    assert place(result["locations"][0]) == ("train.py", 1)
    assert "gradblame run --focus 7 train.py" in result["message"]["text"]


@pytest.mark.parametrize(
    ("program", "events", "expected"),
    [
        ("-m pkg.train", [], ("pkg/train.py", 1)),
        ("-- python -m pkg.train", [], ("pkg/train.py", 1)),
        ("-m tool", [event("failed", 5, "x", "x", "fails", file="lib/tool.py", in_library=True)], ("lib/tool.py", 5)),
        ("-m tool", [], ("tool", 1)),
        ("-- bash go.sh", [], ("go.sh", 1)),
        ("-- llamafactory-cli", [], ("llamafactory-cli", 1)),
        ("", [], ("unknown", 1)),
        ("linked/train.py", [], ("pkg/train.py", 1)),
    ],
)
def test_every_result_has_a_place_that_is_no_link(sarif, tmp_path, monkeypatch, program, events, expected):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "pkg" / "train.py", "")
    (tmp_path / "linked").symlink_to("pkg")
    finding = Finding("unexplained", "error", "odd", events=events)
    [result] = sarif(finding, run=replace(RUN, program=program.split()))["results"]
    assert [place(location) for location in result["locations"]] == [expected]


def test_paths_become_uris_and_code_is_no_link(sarif):
    events = [event("made", 1, "x", "x", "made", file="/opt/my lib/ä.py")]
    finding = Finding("stale-graph", "error", "`layers[0](x)` and {0}", Place("my dir/a#b.py", 2), events=events)
    [result] = sarif(finding)["results"]
    assert place(result["locations"][0]) == ("my%20dir/a%23b.py", 2)
    assert (
        place(result["codeFlows"][0]["threadFlows"][0]["locations"][0]["location"])[0]
        == "file:///opt/my%20lib/%C3%A4.py"
    )
    assert result["message"]["text"] == r"`layers\[0\](x)` and {{0}}"


def test_fingerprints_survive_a_move_and_tell_twins_apart(sarif):
    moved = replace(typo_finding(), blame=Place("train.py", 80))
    first, twin = (result["partialFingerprints"] for result in sarif(typo_finding(), moved)["results"])
    assert first != twin and sarif(moved)["results"][0]["partialFingerprints"] == first


@pytest.mark.slow
def test_report_writes_it_from_a_saved_report(tmp_path):
    (tmp_path / "r.json").write_text(to_json(Report(RUN, [typo_finding()])))
    assert gradblame(tmp_path, "report", "r.json", "--sarif", "r.sarif").returncode == 0
    assert [result["ruleId"] for result in valid(tmp_path / "r.sarif")["results"]] == ["stale-graph"]
