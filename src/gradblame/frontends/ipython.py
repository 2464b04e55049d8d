"""`%load_ext gradblame`: one session, from loading to unloading. `%gradblame` shows how the training has gone."""

from __future__ import annotations

import ast
import linecache
import sys
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.display import display

from gradblame.frontends.overview import Overview
from gradblame.render.printer import Printer
from gradblame.render.terminal import format_finding
from gradblame.report.model import Finding, Report
from gradblame.session.ending import clean_traceback
from gradblame.session.start import open_session
from gradblame.settings import SettingsError, load_options
from gradblame.source.files import cell_names

if TYPE_CHECKING:
    from gradblame.session.session import Session

_loaded: dict[object, _Extension] = {}


def load_ipython_extension(shell: Any) -> None:
    if shell not in _loaded:
        try:
            extension = _Extension(shell)
        except SettingsError as error:
            raise UsageError(f"gradblame: {error}") from None
        if extension.load():
            _loaded[shell] = extension


def unload_ipython_extension(shell: Any) -> None:
    if shell in _loaded:
        _loaded.pop(shell).unload()


class _Extension:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._options = load_options(figures=True)
        self._session: Session
        self._last_report: Report | None = None
        self._shown_in_cell: list[Finding] = []
        self._own_showtraceback = vars(shell).get("showtraceback")
        self._showtraceback = shell.showtraceback

    def load(self) -> bool:
        shell, session = self._shell, open_session(self._options, self._show)
        if session is None:
            return False
        self._session = session
        shell.showtraceback = self._show_clean_traceback
        shell.ast_transformers.append(self)
        shell.events.register("post_run_cell", self._after_cell)
        shell.register_magic_function(self._overview, "line", "gradblame")
        self._name_cells()
        return True

    def _overview(self, line: str) -> Overview:
        """The findings and notes, the plots and the table of modules, for all training since `%load_ext gradblame`."""
        if line.strip():
            raise UsageError("%gradblame takes no arguments. To save its page: `r = %gradblame`, then `r.save(PATH)`.")
        return Overview(self._last_report or self._session.report_so_far())

    def unload(self) -> None:
        shell = self._shell
        shell.events.unregister("post_run_cell", self._after_cell)
        shell.ast_transformers.remove(self)
        if shell.showtraceback == self._show_clean_traceback:
            del shell.showtraceback
            if self._own_showtraceback is not None:
                shell.showtraceback = self._own_showtraceback
        self._last_report = report = self._session.stop("finished")
        for finding in report.findings:
            if finding.severity == "note":
                self._display(finding)
        Printer(notes=True).summary(report)
        cell_names.clear()

    def visit(self, tree: ast.AST) -> ast.AST:
        """Changes nothing. An AST transformer is the only hook after a cell gets its file name and before it runs."""
        self._name_cells()
        return tree

    def _name_cells(self) -> None:
        for filename in list(linecache.cache):
            if label := self._shell.compile.format_code_name(filename):
                cell_names[filename] = label[1]

    def _show_clean_traceback(self, *args: Any, **kwargs: Any) -> None:
        clean_traceback(sys.exception())
        self._showtraceback(*args, **kwargs)

    def _after_cell(self, result: Any) -> None:
        error = getattr(result, "error_in_exec", None)
        if isinstance(error, Exception):
            # A cell that fails again is explained again, although the finding is not new.
            for finding in self._session.explain(error):
                self._show(finding)
        self._session.flush()
        self._shown_in_cell.clear()

    def _show(self, finding: Finding) -> None:
        if finding.severity == "note" or finding in self._shown_in_cell:
            return
        self._shown_in_cell.append(finding)
        self._display(finding)

    def _display(self, finding: Finding) -> None:
        if hasattr(self._shell, "kernel"):
            from gradblame.render.html import render_fragment

            display({"text/html": render_fragment([finding]), "text/plain": format_finding(finding)}, raw=True)
        else:
            Printer(notes=True).finding(finding)
