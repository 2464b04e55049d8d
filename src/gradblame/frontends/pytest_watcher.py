"""One session for each test, from its fixtures to the end of its call."""

from __future__ import annotations

from collections.abc import Generator
from importlib.util import find_spec
from typing import TYPE_CHECKING

import pytest

from gradblame.render.printer import screen_width
from gradblame.render.terminal import format_finding
from gradblame.render.text import joined
from gradblame.report.model import Ending, Finding
from gradblame.session.ending import clean_traceback, ending_of
from gradblame.session.start import open_session
from gradblame.settings import SettingsError, load_options

if TYPE_CHECKING:
    from gradblame.session.session import Session


class Watcher:
    def __init__(self, strict: bool) -> None:
        if find_spec("torch") is None:
            raise pytest.UsageError("gradblame: torch is not installed here")
        try:
            self._options = load_options()
        except SettingsError as error:
            raise pytest.UsageError(f"gradblame: {error}") from None
        self._strict = strict
        self._session: Session | None = None
        self._is_calling = False
        self._unreported: list[Finding] = []
        self._in_passing_tests: list[tuple[str, str]] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        # Not earlier: a conftest.py may set variables that torch reads as it is imported.
        self._session = open_session(self._options, self._found)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        self._is_calling = True
        try:
            return (yield)
        finally:
            self._is_calling = False

    @pytest.hookimpl(specname="pytest_runtest_makereport")
    def pytest_diagnose(self, call: pytest.CallInfo[None]) -> None:
        """Runs after the unittest plugin has filled in `call.excinfo`, and before the report is made from it."""
        if self._session is None or (call.when == "setup" and call.excinfo is None):
            return
        if call.excinfo is not None:
            clean_traceback(call.excinfo.value)
            self._session.explain(call.excinfo.value)
        if self._is_calling:
            # The report is a subtest's.
            return
        self._stop(ending_of(call.excinfo.value if call.excinfo else None))
        if call.excinfo is not None:
            return
        # What PyTorch raised and a passing test caught, as with `pytest.raises`, was expected.
        self._unreported = [finding for finding in self._unreported if not finding.is_crash]
        if self._strict and self._unreported:
            message = f"gradblame found {joined(sorted({finding.kind for finding in self._unreported}))}"
            call.excinfo = pytest.CallInfo.from_call(lambda: pytest.fail(message, pytrace=False), "call").excinfo

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._session is not None and not report.failed:
            return report
        width = screen_width(None)
        text = "\n\n".join(format_finding(finding, width=width) for finding in self._unreported)
        self._unreported.clear()
        if text and report.failed and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("gradblame", text)  # type: ignore[union-attr]
        elif text and report.failed:
            report.sections.append(("gradblame", text))
        elif text and report.passed:
            # xdist carries a report's attributes from the worker to the process that prints.
            vars(report)["gradblame"] = text
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._stop("interrupted")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := getattr(report, "gradblame", None):
            self._in_passing_tests.append((report.nodeid, text))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._in_passing_tests:
            terminalreporter.section("gradblame: faults in tests that passed", yellow=True)
        for test, text in self._in_passing_tests:
            terminalreporter.section(test, sep="_")
            terminalreporter.line(text)

    def _found(self, finding: Finding) -> None:
        if finding.severity != "note":
            self._unreported.append(finding)

    def _stop(self, ended: Ending) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.stop(ended)
