import io
import os
import sys
from dataclasses import replace

import pytest
from support import python, typo_finding

from gradblame.render.printer import Printer
from gradblame.report.model import Report, Run


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")


@pytest.mark.parametrize(
    ("stream", "variable", "coloured"),
    [(Terminal, "", True), (Terminal, "NO_COLOR", False), (io.StringIO, "", False), (io.StringIO, "FORCE_COLOR", True)],
)
def test_colour_only_where_it_is_wanted(monkeypatch, stream, variable, coloured):
    if variable:
        monkeypatch.setenv(variable, "1")
    monkeypatch.setattr(sys, "stderr", stream())
    Printer().finding(typo_finding())
    assert ("\x1b[" in sys.stderr.getvalue()) == coloured


def test_a_finding_goes_to_stderr_at_the_terminals_width(capsys):
    Printer().finding(typo_finding())
    out, err = capsys.readouterr()
    assert not out and 70 < max(map(len, err.splitlines())) <= 80


@pytest.mark.parametrize("notes", [False, True])
def test_notes_are_shown_only_on_request(capsys, notes):
    Printer(notes).finding(replace(typo_finding(), severity="note"))
    assert ("note[stale-graph]" in capsys.readouterr().err) == notes


@pytest.mark.parametrize(("stream", "lines"), [(Terminal, 3), (io.StringIO, 1)])
def test_the_summary_is_wrapped_on_a_terminal_and_is_one_line_in_a_log(monkeypatch, stream, lines):
    monkeypatch.setattr(sys, "stderr", stream())
    Printer().summary(Report(Run("normal", 90, "finished", passes=90, watched_closely=[[1, 7]])))
    assert sys.stderr.getvalue().count("\n") == lines


def test_an_unrelated_exception_gets_no_comment(capsys):
    Printer().summary(Report(Run("normal", 3, "exception")))
    assert capsys.readouterr().err == ""
    Printer().summary(Report(Run("normal", 3, "exception", internal_errors=1)))
    assert "1 internal error" in capsys.readouterr().err


def test_a_tqdm_bar_is_cleared_and_drawn_again(capsys):
    tqdm = pytest.importorskip("tqdm")
    with tqdm.tqdm(total=4, bar_format="BAR"):
        Printer().line("found")
        assert capsys.readouterr().err == "\rBAR\r   \rfound\n\rBAR"


def test_a_rich_bar_is_erased_and_drawn_again():
    from rich.console import Console
    from rich.live import Live

    screen = Terminal()
    with Live("BAR", console=Console(file=screen), auto_refresh=False) as live:
        live.refresh()
        Printer().line("found")
        assert screen.getvalue().endswith("BAR\r\x1b[2Kfound\nBAR")


PRINT = "from gradblame.render.printer import Printer; Printer().line('損失'); print('went on')"


@pytest.mark.parametrize("harm", ["sys.stderr.close()", "sys.stderr = None", "os.close(2)"])
def test_a_closed_stderr_is_survived(tmp_path, harm):
    done = python(tmp_path, "-c", f"import os, sys; {harm}; {PRINT}")
    assert (done.returncode, done.stdout) == (0, "went on\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_leaves_the_exit_status_alone(tmp_path):
    with open("/dev/full", "w") as full:
        done = python(tmp_path, "-c", PRINT, stderr=full)
    assert (done.returncode, done.stdout) == (0, "went on\n")


def test_an_ascii_stderr_gets_escapes(tmp_path):
    assert python(tmp_path, "-c", PRINT, env={"PYTHONIOENCODING": "ascii"}).stderr == "\\u640d\\u5931\n"
