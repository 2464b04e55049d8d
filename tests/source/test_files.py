"""Sources as people save them. An excerpt must be right or absent."""

import os
import time
import warnings

import pytest
from recorder.rig import load, watched

from gradblame.source import files
from gradblame.source.files import SourceFile

PROGRAM = """\
import torch

def train():
    größe = torch.ones(2, requires_grad=True).exp()
    note = "é"; größe.add_(1)
    größe.sum().backward()
"""


def blamed_event(module):
    with pytest.raises(RuntimeError, match="inplace"), watched() as session:
        module.train()
    (finding,) = session.result.findings
    return finding, next(each for each in finding.events if each.blamed)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        pytest.param(PROGRAM.encode(), 5, id="non-ASCII names"),
        pytest.param(PROGRAM.encode("utf-8-sig"), 5, id="BOM"),
        pytest.param(PROGRAM.replace("\n", "\r\n").encode(), 5, id="CRLF"),
        pytest.param(PROGRAM.replace("\n", "\r").encode(), 5, id="CR"),
        pytest.param(PROGRAM.replace("    ", "\t").encode(), 5, id="tabs"),
        pytest.param(f"# -*- coding: latin-1 -*-\n{PROGRAM}".encode("latin-1"), 6, id="coding line"),
        pytest.param(f"\f\n# \u2028\x85\n{PROGRAM.rstrip()}".encode(), 7, id="other line breaks"),
    ],
)
def test_the_excerpt_and_its_underline_are_right(tmp_path, monkeypatch, content, line):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "my models" / "zug.py"
    path.parent.mkdir()
    path.write_bytes(content)
    finding, event = blamed_event(load(path))
    assert (finding.blame.file, finding.blame.line, finding.names[0]) == ("my models/zug.py", line, "größe")
    assert event.code.strip() == 'note = "é"; größe.add_(1)'
    assert event.code[event.column : event.end_column] == "größe.add_(1)"


@pytest.mark.parametrize("content", [None, b"# a new first line\n" + PROGRAM.encode(), b"def (", b"\xff\xfe\0", b""])
def test_a_file_that_was_edited_or_removed_keeps_its_line_and_shows_no_text(tmp_path, content):
    path = tmp_path / "train.py"
    path.write_text(PROGRAM, encoding="utf-8")
    module = load(path)
    path.unlink() if content is None else path.write_bytes(content)
    finding, event = blamed_event(module)
    assert (finding.kind, finding.blame.line, event.code) == ("inplace-write", 5, None)


def test_an_edit_that_moves_no_code_keeps_the_text(tmp_path):
    path = tmp_path / "train.py"
    path.write_text(PROGRAM, encoding="utf-8")
    module = load(path)
    path.write_text(PROGRAM + "# to do\n", encoding="utf-8")
    assert "add_" in blamed_event(module)[1].code


def test_an_old_snapshot_is_not_the_source_of_reloaded_code(tmp_path):
    path = tmp_path / "train.py"
    path.write_text(PROGRAM, encoding="utf-8")
    os.utime(path, (0, 0))
    old, file = load(path), SourceFile(str(path), str(tmp_path))
    path.write_text("\n" + PROGRAM, encoding="utf-8")
    assert file.is_source_of(old.train.__code__)
    assert not file.is_source_of(load(path).train.__code__)


@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="the system does not say when a process began")
def test_edits_count_from_the_start_of_the_process_and_not_from_gradblames_import():
    assert files._process_start() < time.time() - time.process_time() / os.cpu_count()


def test_a_pipe_is_not_read(tmp_path):
    os.mkfifo(path := tmp_path / "stdin")
    pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        assert files._modified(str(path)) is None
        assert SourceFile(str(path), str(tmp_path)).text is None
    finally:
        os.close(pipe)


def test_a_relative_name_is_read_from_where_the_run_started(tmp_path):
    (tmp_path / "train.py").write_text("x = 1\n")
    file = SourceFile("train.py", str(tmp_path))
    assert (file.name, file.line(1)) == ("train.py", "x = 1")


def test_parsing_neither_warns_nor_makes_the_programs_warnings_repeat(tmp_path):
    (path := tmp_path / "train.py").write_text('pattern = "\\d"\nsame = pattern is ""\n')
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            warnings.warn("shown once", stacklevel=1)
            file = SourceFile(str(path), str(tmp_path))
            assert file.tree is not None and not file.is_source_of(load.__code__)
    assert [str(each.message) for each in caught] == ["shown once"]
