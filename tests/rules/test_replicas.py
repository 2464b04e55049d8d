"""split-replicas on two real gloo ranks. One job runs all the scenarios; each test merges one's reports."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import gradblame, python

from gradblame.report.files import read_report
from gradblame.session.merging import combine

pytestmark = pytest.mark.slow

PROGRAM = Path(__file__).parent / "programs" / "replicas.py"
SOURCE = PROGRAM.read_text()
# For each fault: part of the message, and the first weight that is named.
FAULTS = {
    "inner_model": ("bypasses", "body.0.weight"),
    "wrapper_thrown_away": ("bypasses", "body.0.weight"),
    "method_of_the_module_from_step_137": ("bypasses", "model.module.body.0.weight"),
    "bypass_in_a_closure": ("bypasses", "model.module.body.0.weight"),
    "bypass_with_updates_by_hand": ("bypasses", "model.module."),
    "leftover_batch_under_no_sync_at_step_34": ("not synchronised", "model.module.body.0.weight"),
    "flag_left_off": ("not synchronised", "model.module.body.0.weight"),
    "gradients_scaled_by_a_local_figure": ("different gradients", "model.module.body.0.weight"),
    "scheduler_on_one_rank_from_step_4": ("different updates", "model.module.body.0.weight"),
    "checkpoint_loaded_on_one_rank": ("a write outside", "model.module.body.0.weight"),
    "temperature_outside": ("no DistributedDataParallel holds it", "scale"),
    "projector_outside": ("no DistributedDataParallel holds them", "projector.weight"),
    "discriminator_outside": ("no DistributedDataParallel holds them", "critic.weight"),
    "head_replaced_after_wrapping": ("when it wrapped", "model.module.1.weight"),
    "unfrozen_after_wrapping_at_step_31": ("when it wrapped", "body.0.weight"),
    "average_of_a_copy": ("never reaches", "body.0.weight"),
    "flat_average_never_copied_back": ("never reaches", "body.0.weight"),
    "average_after_the_update": ("between backward and the update", "body.0.weight"),
    "reduced_to_one_rank": ("still differ after the `reduce`", "body.0.weight"),
    "average_leaves_out_the_head": ("leaves them out", "head.weight"),
    "flat_average_leaves_out_the_head": ("leaves them out", "head.weight"),
    "start_never_broadcast": ("never shared", "body.0.weight"),
}
# Look-alikes that nothing tells from a fault for certain.
NOTED = {"head_with_a_seed_of_its_own", "head_with_an_optimizer_of_its_own", "ensemble"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = python(PROGRAM.parent, PROGRAM.name, str(folder), env=loopback)
    assert done.returncode == 0, done.stderr
    return folder


def reports(folder, name):
    return [read_report(folder / f"{name}.{rank}.json") for rank in (0, 1)]


def splits(report):
    return [finding for finding in report.findings if finding.kind == "split-replicas"]


@pytest.mark.parametrize("name", re.findall(r"def bug_(\w+)", SOURCE))
def test_a_fault_gets_its_weights_step_and_line(folder, name):
    report = combine(reports(folder, f"bug_{name}"))
    [finding] = splits(report)
    words, weight = FAULTS[name]
    assert (finding.severity, finding.ranks, report.replicas) == ("warning", [0, 1], [])
    assert words in finding.message and weight in finding.names[0]
    assert finding.step == int(re.search(r"(?<=step_)\d+|$", name)[0] or 1)
    blamed = SOURCE.index("# blame", SOURCE.index(f"def bug_{name}("))
    assert finding.blame.line == SOURCE.count("\n", 0, blamed) + 1


@pytest.mark.parametrize("name", re.findall(r"def fine_(\w+)", SOURCE))
def test_a_look_alike_is_quiet_on_each_rank_and_merged(folder, name):
    each = reports(folder, f"fine_{name}")
    assert [splits(report) for report in each] == [[], []]
    assert [finding.severity for finding in splits(combine(each))] == ["note"] * (name in NOTED)


@pytest.mark.parametrize(("example", "kinds"), [("failing", ["split-replicas"]), ("fixed", [])])
def test_the_lessons_examples(folder, example, kinds):
    assert [finding.kind for finding in combine(reports(folder, f"lesson_{example}")).findings] == kinds


def test_one_rank_alone_warns_of_a_bypass_and_says_what_it_could_not_compare(folder):
    alone = combine(reports(folder, "bug_inner_model")[:1])
    [finding] = splits(alone)
    assert finding.severity == "warning" and "one rank's gradients" in finding.message
    assert [each.names for each in alone.run.unchecked if "other ranks" in each.what] == [["1"]]
    # As with one file from each of two machines.
    both = combine([alone, combine(reports(folder, "bug_inner_model")[1:])])
    assert ["between the ranks" in finding.message for finding in splits(both)] == [True]
    assert not any("other ranks" in each.what for each in both.run.unchecked)


def test_the_ranks_of_different_jobs_are_not_compared(folder):
    first, second = reports(folder, "bug_projector_outside")
    assert not splits(combine([first, replace(second, replicas=[replace(second.replicas[0], job="other")])]))


def test_report_compares_saved_files_without_torch(folder):
    files = [f"bug_projector_outside.{rank}.json" for rank in (0, 1)]
    done = python(folder, "-X", "importtime", "-m", "gradblame", "report", *files)
    assert "warning[split-replicas]" in done.stdout and " torch\n" not in done.stderr


def test_damaged_checksums_get_one_line(folder, tmp_path):
    data = json.loads((folder / "bug_projector_outside.0.json").read_text())
    data["replicas"][0]["snapshots"][0]["after"] = "AAAA"
    (tmp_path / "r.json").write_text(json.dumps(data))
    done = gradblame(tmp_path, "report", "r.json")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "checksums" in done.stderr
