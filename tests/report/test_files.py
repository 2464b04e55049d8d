import os

import pytest
from support import python

from gradblame.report.codec import ReportError
from gradblame.report.files import MOST_BYTES, Destination, read_report


def test_an_oversized_report_is_refused_unparsed(tmp_path):
    with open(tmp_path / "r.json", "wb") as file:
        file.truncate(MOST_BYTES + 1)
    with pytest.raises(ReportError, match="r.json: larger than the limit of 32 MiB"):
        read_report(tmp_path / "r.json")


@pytest.mark.parametrize("name", ["no/folder/r.json", "", "new/", "train.py", "loop", "x" * 300])
def test_a_path_that_cannot_take_a_report_is_refused_at_once(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ReportError, match="cannot write"):
        Destination(f"{tmp_path}/{name}")
    assert os.listdir(tmp_path) == ["loop"]


def test_the_path_is_fixed_when_chosen_and_links_are_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "latest.json").symlink_to("r.json")
    destination = Destination("latest.json")
    monkeypatch.chdir(tmp_path.parent)
    destination.write("new")
    assert (tmp_path / "latest.json").is_symlink() and (tmp_path / "r.json").read_text() == "new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    Destination(str(tmp_path / "pipe"), rank=1).write("report")
    assert os.read(reader, 99) == b"report"
    os.close(reader)


def test_a_write_that_runs_out_of_room_leaves_the_old_report_whole(tmp_path):
    (tmp_path / "r.json").write_text("old")
    done = python(
        tmp_path,
        "-c",
        "import resource; from gradblame.report.files import Destination;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); Destination('r.json').write('x' * 999)",
    )
    assert "ReportError: cannot write r.json" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
