import gzip
import json
import os
from pathlib import Path

import pytest
from support import python

from gradblame.launch.outputs import Outputs
from gradblame.report.codec import ReportError, to_json
from gradblame.report.files import MOST_BYTES, Destination, destinations, read_report
from gradblame.report.model import Report, Run

REPORT = Report(Run("normal", 1, "finished"))
OLD = to_json(REPORT)


def test_an_oversized_report_is_refused_unparsed(tmp_path):
    with open(tmp_path / "r.json", "wb") as file:
        file.truncate(MOST_BYTES + 1)
    with pytest.raises(ReportError, match="r.json: larger than the limit of 32 MiB"):
        read_report(tmp_path / "r.json")


@pytest.mark.parametrize("name", ["no/folder/r.json", "", "new/", "train.py", "loop", "x" * 300])
def test_a_path_that_cannot_take_a_report_is_refused_at_once(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ReportError, match="cannot write"):
        Destination(f"{tmp_path}/{name}", "json")
    assert os.listdir(tmp_path) == ["loop"]


def test_the_path_is_fixed_when_chosen_and_links_are_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "latest.json").symlink_to("r.json")
    destination = Destination("latest.json", "json")
    monkeypatch.chdir(tmp_path.parent)
    destination.write("new")
    assert (tmp_path / "latest.json").is_symlink() and (tmp_path / "r.json").read_text() == "new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    Destination(str(tmp_path / "pipe"), "json", rank=1).write("report")
    assert os.read(reader, 99) == b"report"
    os.close(reader)


def test_a_write_that_runs_out_of_room_leaves_the_old_report_whole(tmp_path):
    (tmp_path / "r.json").write_text(OLD)
    done = python(
        tmp_path,
        "-c",
        "import resource; from gradblame.report.files import Destination;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); Destination('r.json', 'json').write('x' * 999)",
    )
    assert "ReportError: cannot write r.json" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [OLD]


def test_only_an_empty_file_or_an_output_of_the_same_form_is_replaced(tmp_path):
    Outputs(**{form: str(tmp_path / form) for form in ("json", "html", "sarif")}).write(REPORT)
    recording = Path(__file__).parents[1] / "compare" / "released" / "version-1.rec"
    contents = {
        "recording": recording.read_bytes(),
        "empty": b"",
        "formatted": json.dumps(json.loads(OLD), sort_keys=True).encode(),
        "config": b'{"schema": 1, "run": {"lr": 0.1}}',
        "page": b"<!doctype html><title>Results</title>",
        "scan": b'{"runs": [{"tool": {"driver": {"name": "other"}}}]}',
        "data": gzip.compress(b"1,2,3"),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)

    def replaceable(path, form):
        try:
            return bool(Destination(str(path), form))
        except ReportError as error:
            assert "is not gradblame's" in str(error)
            return False

    for form in ("json", "html", "sarif", "recording"):
        found = {path.name for path in tmp_path.iterdir() if replaceable(path, form)}
        assert found == {form, "empty", *(["formatted"] if form == "json" else [])}


@pytest.mark.parametrize("word", ["r.json", "./link", "--config=r.json", "eval.old=r.json", "python a.py <'r.json'"])
@pytest.mark.parametrize("content", [None, "", OLD])
def test_a_path_among_the_programs_words_is_refused(tmp_path, monkeypatch, word, content):
    monkeypatch.chdir(tmp_path)
    Path("link").symlink_to("r.json")
    if content is not None:
        Path("r.json").write_text(content)
    with pytest.raises(ReportError, match="cannot write r.json: it is also an input"):
        destinations({"json": "r.json"}, ["train.py", word])
    assert destinations({"json": "r.json"}, ["train.py", "--out=.", "other.json"])


def test_a_file_that_the_program_saved_meanwhile_is_kept(tmp_path):
    destination = Destination(str(tmp_path / "r.json"), "json")
    (tmp_path / "r.json").write_text('{"accuracy": 0.9}')
    with pytest.raises(ReportError, match="is not gradblame's JSON report"):
        destination.write(OLD)
    assert (tmp_path / "r.json").read_text() == '{"accuracy": 0.9}'
